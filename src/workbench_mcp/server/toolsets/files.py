from workbench_mcp.server.toolset import Toolset
from workbench_mcp.server.workspace import Workspace


def build(workspace: Workspace) -> Toolset:
    return Toolset()
