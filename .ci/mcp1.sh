# shellcheck shell=sh
# Source this with a folder's name. It installs the 1.x line of the MCP Python SDK there, and
# exports WORKBENCH_TEST_MCP1_PYTHON.

uv venv --quiet --allow-existing --python python3 "$1"
uv pip install --quiet --python "$1" --compile-bytecode mcp==1.30.0
export WORKBENCH_TEST_MCP1_PYTHON="$1/bin/python"
