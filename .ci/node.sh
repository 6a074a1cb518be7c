# shellcheck shell=sh
# Source this with a folder's name. It installs the Node packages that some tests use there, puts
# a new enough Node on the PATH, and exports WORKBENCH_TEST_NODE_MODULES.

mkdir -p "$1"
if ! node -e 'process.exit(parseInt(process.versions.node) >= 23 ? 0 : 1)' 2>/dev/null; then
    command -v micromamba >/dev/null || echo "This needs Node 23 or newer, or micromamba." >&2
    micromamba create --quiet --yes --root-prefix "$1/mamba" --prefix "$1/runtime" \
        --channel conda-forge 'nodejs>=22.19' >/dev/null
    export PATH="$1/runtime/bin:$PATH"
fi
# The version matters: `emulate@latest` is an unrelated package.
npm install --silent --ignore-scripts --prefix "$1" emulate@0.12.2 @octokit/openapi@24.0.0 \
    @modelcontextprotocol/server-filesystem@2026.8.31 @modelcontextprotocol/sdk@1.32.3 \
    @modelcontextprotocol/conformance@0.1.16 @modelcontextprotocol/inspector@2.12.0 @a2a-js/sdk@1.3.0 \
    @anthropic-ai/mcpb@2.1.2
export WORKBENCH_TEST_NODE_MODULES="$1/node_modules"
