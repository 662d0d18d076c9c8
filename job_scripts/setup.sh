#!/usr/bin/env bash
# Installs Gym into the cache once, and unpacks job_files. The launcher sources this where `set -e` has no effect,
# so each step checks itself.
fail() { echo "Job setup failed: $*" >&2; exit 1; }
install_once() {
  [ -e "$1/.ready" ] ||
    ( flock 9 && { [ -e "$1/.ready" ] || { rm -rf "$1" && "$2" "$1" && touch "$1/.ready"; }; } ) 9>"$1.lock" ||
    fail "could not install into $1; the job needs the package indexes and a writable cache"
}
python_range='>=3.13.14,<3.14'
export UV_CACHE_DIR="$JOB_CACHE/uv" CONDA_PKGS_DIRS="$JOB_CACHE/conda" NO_COLOR=1
unset PYTHONDONTWRITEBYTECODE
install_tools() { conda create -qy -p "$1" --override-channels -c conda-forge "python$python_range" uv; }
install_gym() { uv venv -q --python "$python" "$1" && uv pip install -q --python "$1" -r - <<<"$requirements"; }
find_python() { python=$(uv python find --no-project --system "$python_range" 2>/dev/null); }
if ! find_python; then
  tools=$JOB_CACHE/python-3.13-$(uname -m)
  install_once "$tools" install_tools
  export PATH="$PATH:$tools/bin"
  find_python || fail "no Python $python_range"
fi
requirements=$(tr ' ' '\n' <<<"$JOB_PACKAGES")
GYM_ENV=$JOB_CACHE/gym-$(uname -m)-$(sha256sum <<<"$python $requirements" | cut -c1-12)
install_once "$GYM_ENV" install_gym
JOB_FILES=$(mktemp -d)
export GYM_ENV JOB_FILES JOB_CONFIG="$PWD/config_ef.yaml" PATH="$GYM_ENV/bin:$PATH" PYTHONPATH="$JOB_FILES"
python - <<'PYTHON' || fail "could not unpack job_files"
import os, pathlib, yaml
config = yaml.load(open(os.environ["JOB_CONFIG"]), yaml.CSafeLoader)["metadata"]["launcher_resolved_config"]
for name, text in config["job_files"].items():
    path = pathlib.Path(os.environ["JOB_FILES"], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
PYTHON
# Without this file in its home folder, Ray asks cloud metadata addresses where it runs.
export HOME="$JOB_FILES" RAY_USAGE_STATS_ENABLED=0 HF_HUB_DISABLE_TELEMETRY=1
echo 'min_workers: 0' >"$HOME/ray_bootstrap_config.yaml"
