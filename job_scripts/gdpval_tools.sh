#!/usr/bin/env bash
# GDPVal's agent works in Apptainer, and LibreOffice turns its files into PDFs for the judge.
install_apptainer() { from_conda "$1" apptainer=1.4.5; }
if ! command -v apptainer >/dev/null; then
  tools=$JOB_CACHE/apptainer-1.4.5-$(uname -m)
  install_once "$tools" install_apptainer
  export PATH="$PATH:$tools/bin"
fi
if ! { command -v libreoffice && command -v java && command -v ps; } >/dev/null; then
  { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends procps \
    libreoffice-{writer,calc,impress,java-common} default-jre-headless fonts-liberation >/dev/null; } ||
    fail "LibreOffice is missing and apt-get could not install it; run the container as root"
fi
