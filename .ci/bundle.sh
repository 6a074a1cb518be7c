# shellcheck shell=sh
# Source this with a folder's name. It writes the bundle there and installs it, as its host does at
# set-up, and exports WORKBENCH_TEST_BUNDLE. Tests reach no registry, so they cannot do that.

mkdir -p "$1"
uv run workbench bundle "$1/workbench.mcpb" >/dev/null
python3 -m zipfile --extract "$1/workbench.mcpb" "$1/un packed"
env -u UV_PROJECT_ENVIRONMENT -u VIRTUAL_ENV uv sync --quiet --no-compile-bytecode \
    --python python3 --directory "$1/un packed"
export WORKBENCH_TEST_BUNDLE="$1"
