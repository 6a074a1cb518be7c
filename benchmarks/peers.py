"""The servers that Workbench is measured beside, and the floor under any on the Python SDK."""

import os
import shutil
import subprocess
import sys
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.harness import Server, started

PACKAGES = ("@bytebase/dbhub@2.1.0", "@modelcontextprotocol/server-filesystem@2026.8.31")
NODE_NEEDED = (22, 5)

# The SDK runs a plain function in a thread, as any tool that touches a disk must be run.
BARE_SDK = """
from mcp.server import MCPServer

server = MCPServer(log_level="WARNING")

@server.tool(structured_output=False)
def empty() -> str:
    return ""

@server.tool(structured_output=False)
async def empty_async() -> str:
    return ""
"""


def bare_sdk() -> AbstractContextManager[Server]:
    return started([sys.executable, "-c", f"{BARE_SDK}\nserver.run()"])


class NodePeers:
    """Installed in `folder`, when this is made."""

    def __init__(self, folder: Path) -> None:
        self._node = _node(folder)
        self._modules = folder / "node_modules"
        path = os.pathsep.join([os.path.dirname(self._node), os.environ["PATH"]])
        flags = ["--omit=optional", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
        npm = shutil.which("npm", path=path) or "npm"
        command = [npm, "install", f"--prefix={folder}", *flags, *PACKAGES]
        subprocess.run(command, check=True, env=os.environ | {"PATH": path})

    def dbhub(self, file: Path) -> AbstractContextManager[Server]:
        """It opens the file for writing."""
        dsn = f"--dsn=sqlite://{file.resolve().as_posix()}"
        return self._started("@bytebase/dbhub", "--transport=stdio", dsn)

    def filesystem(self, root: Path) -> AbstractContextManager[Server]:
        return self._started("@modelcontextprotocol/server-filesystem", root)

    def _started(self, package: str, *arguments: object) -> AbstractContextManager[Server]:
        return started([self._node, self._modules / package / "dist" / "index.js", *arguments])


def _node(folder: Path) -> str:
    node = shutil.which("node")
    version = subprocess.check_output([node, "--version"], text=True) if node else "v0.0"
    if node and tuple(map(int, version[1:].split(".")[:2])) >= NODE_NEEDED:
        return node
    wanted = "nodejs>={}.{}".format(*NODE_NEEDED)
    if not shutil.which("micromamba"):
        sys.exit(f"This suite needs {wanted} on the PATH, or micromamba to install it.")
    create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", str(folder / "node")]
    subprocess.run([*create, wanted], check=True, stdout=sys.stderr)
    return str(folder / "node" / "bin" / "node")
