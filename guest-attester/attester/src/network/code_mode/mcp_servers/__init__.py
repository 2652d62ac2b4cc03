"""The MCP servers of this workload's rules, each as a module whose functions are its tools."""

from ._http import McpError
from ._http import listed as _listed
from ._tools import ToolError

__all__ = ["McpError", "ToolError", *_listed()]
