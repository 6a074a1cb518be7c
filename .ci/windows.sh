#!/usr/bin/env bash
# Runs the quick tests with Windows Python under Wine. Arguments go to pytest.
# Needs root on x86-64 Debian, with uv and micromamba. It is not a part of .ci/run.
# The first run sets up 3 GB in WORKBENCH_WINE_ROOT, and later runs use that again.
set -euo pipefail
cd "$(dirname "$0")/.."
project=$PWD
root=${WORKBENCH_WINE_ROOT:-${XDG_CACHE_HOME:-$HOME/.cache}/workbench-wine}
data=$(realpath -m "${WORKBENCH_TEST_DATA:-$project/../shared/data}")

# Debian 12's Wine 8 lacks a DLL that pydantic-core needs, so Wine gets a Debian 13 of its own.
install_wine() {
  hash debootstrap 2>/dev/null || {
    apt-get update -qq
    apt-get install -y -qq -o DPkg::Lock::Timeout=300 debootstrap
  }
  debootstrap --variant=minbase trixie "$root"
  chroot "$root" apt-get install -y -qq --no-install-recommends wine wine64 iproute2
}

install_python() {
  micromamba create --quiet --yes --prefix "$root/py" --platform win-64 --override-channels \
    --channel conda-forge python=3.12
  rm -rf "$root/py/lib" # Windows would take it for Lib.
}

[ -L "$root/usr/bin/wine" ] || install_wine >/dev/null
[ -f "$root/py/python.exe" ] || install_python >/dev/null
uv pip install --quiet --python python3 --python-platform x86_64-pc-windows-msvc \
  --python-version 3.12 --target "$root/py/Lib/site-packages" \
  --constraints .ci/constraints.txt '.[all]' --group dev pip
uv build --quiet --python python3 --wheel --clear --out-dir "$root/dist"

# In namespaces of its own: it has no network but loopback, and Wine's processes end with it.
# shellcheck disable=SC2016
exec unshare --mount --net --pid --fork --kill-child bash -euc '
  root=$1 project=$2 data=$3
  shift 3
  share() { mkdir -p "$root$1" && mount --rbind "$@" "$root$1"; }
  share "$project"
  share /dev
  mount -t proc proc "$root/proc"
  mount -t sysfs -o ro sysfs "$root/sys"
  [ ! -d "$data" ] || share "$data"
  inside() {
    chroot "$root" env --ignore-environment --chdir="$project" PATH=/usr/bin HOME=/root \
      LANG=C.UTF-8 XDG_RUNTIME_DIR=/tmp WORKBENCH_TEST_DATA="$([ ! -d "$data" ] || echo "Z:$data")" \
      WINEPREFIX=/prefix WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=" "$@"
  }
  chroot "$root" ip link set lo up
  # Wine saves its registry only when it is asked to stop.
  trap "inside wineserver -k || true; inside wineserver -w" EXIT
  inside wineboot >/dev/null 2>&1
  # Through pipes, since Windows Python cannot start on the handle of a Linux file.
  set -o pipefail
  python() { true | inside wine /py/python.exe "$@" 2>&1 | cat; }
  # Only an installer on Windows makes the programs that start the commands.
  python -m pip install --quiet --no-index --no-deps --force-reinstall --no-warn-script-location \
    "/dist/$(ls "$root/dist")"
  python -m pytest "$@"
' - "$root" "$project" "$data" -p no:cacheprovider "$@"
