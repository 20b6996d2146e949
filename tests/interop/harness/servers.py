"""The real MCP servers, as tables for sentinel.toml."""

import json
import os
from pathlib import Path

NODE_FOLDER = os.environ["INTEROP_NODE_FOLDER"]

TIME = """
[servers.time]
command = "mcp-server-time"
args = ["--local-timezone", "UTC"]
"""


def filesystem(folder: Path) -> str:
    return f"""
[servers.files]
command = "mcp-server-filesystem"
args = [{json.dumps(str(folder))}]
"""


def filesystem_behind_npx(folder: Path) -> str:
    """Started where the pinned package is installed, so npx downloads nothing."""
    return f"""
[servers.files]
command = "npx"
args = ["--offline", "-y", "@modelcontextprotocol/server-filesystem", {json.dumps(str(folder))}]
cwd = {json.dumps(NODE_FOLDER)}
env = {{ npm_config_update_notifier = "false" }}
"""
