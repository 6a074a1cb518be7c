#!/usr/bin/env bash
# Builds the wheel, checks what is in it, and runs the demo from two installations outside the
# checkout: a plain one of the wheel, and one with every extra from a git URL. Needs uv and git.
set -euo pipefail
cd "$(dirname "$0")/.."
project=$PWD

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The wheel is built from the source archive, so a file that either one drops is missed below.
uv build --quiet --python python3 --out-dir "$scratch/dist"
cd "$scratch"
wheel=$(echo "$scratch"/dist/*.whl)
python3 -m zipfile --extract "$wheel" unpacked
diff --recursive --exclude=__pycache__ "$project/src/workbench_mcp" unpacked/workbench_mcp
diff "$project/LICENSE" unpacked/workbench_mcp-*.dist-info/licenses/LICENSE
diff <(echo workbench_mcp) <(ls -A --ignore='*.dist-info' unpacked)
echo "The wheel holds the package, its licence and nothing else."

# With an empty PATH and none of this shell's variables, as a host would start it.
bare() {
  env -i HOME="$scratch/home" PATH= "$@"
}

check_installation() {
  local folder=$scratch/$1 requirement=$2
  UV_TOOL_DIR=$folder/tools UV_TOOL_BIN_DIR=$folder/bin uv tool install --quiet --python python3 \
    --constraints "$project/.ci/constraints.txt" "$requirement"
  bare "$folder/bin/workbench" demo >"$folder/demo.txt" || {
    cat "$folder/demo.txt"
    return 1
  }
  bare "$folder/bin/mcp-server" --help >/dev/null
  bare "$folder/bin/mcp-agent" --help >/dev/null
  echo "From the $1: $(head -n 1 "$folder/demo.txt")"
}

mkdir home
check_installation wheel "$wheel"

# The demo loads only a part, and the tests have packages that users do not.
bare wheel/tools/workbench-mcp/bin/python - <<'PYTHON'
import importlib
import pkgutil

import workbench_mcp

for module in pkgutil.walk_packages(workbench_mcp.__path__, "workbench_mcp."):
    if not module.name.endswith(".__main__"):
        importlib.import_module(module.name)
print("Every module loads without the extras.")
PYTHON

# A repository of its own, so that this checks the working tree and not the last commit.
git init --quiet origin
tar --extract --file dist/*.tar.gz --strip-components=1 --directory origin
git -C origin add --all
git -C origin -c user.name=CI -c user.email=ci@example.invalid -c commit.gpgsign=false \
  commit --quiet --message "The working tree"
check_installation repository "workbench-mcp[all] @ git+file://$scratch/origin"
