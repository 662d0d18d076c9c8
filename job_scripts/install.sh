#!/usr/bin/env bash
# Installs Gym into the cache once. The launcher sources this where `set -e` has no effect, so each step checks itself.
fail() { echo "Job setup failed: $*" >&2; exit 1; }
install_once() {
  [ -e "$1/.ready" ] ||
    ( flock 9 && { [ -e "$1/.ready" ] || { rm -rf "$1" && "$2" "$1" && touch "$1/.ready"; }; } ) 9>"$1.lock" ||
    fail "could not install into $1; the job needs the package indexes and a writable cache"
}
python_range='>=3.13.14,<3.14'
export UV_CACHE_DIR="$JOB_CACHE/uv" CONDA_PKGS_DIRS="$JOB_CACHE/conda" NO_COLOR=1
unset PYTHONDONTWRITEBYTECODE
from_conda() { conda create -qy --override-channels -c conda-forge -p "$@"; }
install_python() { from_conda "$1" "python$python_range" uv; }
install_gym() { uv venv -q --python "$python" "$1" && uv pip install -q --python "$1" -r - <<<"$requirements"; }
find_python() { python=$(uv python find --no-project --system "$python_range" 2>/dev/null); }
if ! find_python; then
  tools=$JOB_CACHE/python-3.13-$(uname -m)
  install_once "$tools" install_python
  export PATH="$PATH:$tools/bin"
  find_python || fail "no Python $python_range"
fi
requirements=$(tr ' ' '\n' <<<"$JOB_PACKAGES")
GYM_ENV=$JOB_CACHE/gym-$(uname -m)-$(sha256sum <<<"$python $requirements" | cut -c1-12)
install_once "$GYM_ENV" install_gym
export GYM_ENV PATH="$GYM_ENV/bin:$PATH"
