"""A server's tools as the functions of a module."""

from __future__ import annotations

import json
import keyword
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ._http import Json, McpError, Server, header_value

MAX_PAGES = 100


class ToolError(McpError):
    """A tool ran, and reported a failure."""


def identifier(name: str) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    name = name if name[:1].isalpha() else f"tool_{name}"
    return f"{name}_" if keyword.iskeyword(name) else name


def list_tools(server: Server) -> Iterator[Json]:
    position: Json = {}
    for _ in range(MAX_PAGES):
        page = server.request("tools/list", position)
        yield from page.get("tools", [])
        if not page.get("nextCursor"):
            return
        position = {"cursor": page["nextCursor"]}
    raise McpError(f"{server.name} lists more than {MAX_PAGES} pages of tools")


def mirrored(schema: Any, value: Any) -> Iterator[tuple[str, str]]:
    """The arguments that a schema wants repeated in headers."""
    if not isinstance(schema, dict) or value is None:
        return
    if "x-mcp-header" in schema:
        yield f"Mcp-Param-{schema['x-mcp-header']}", header_value(value)
    if isinstance(value, dict):
        for name, inner in schema.get("properties", {}).items():
            yield from mirrored(inner, value.get(name))


def function(server: Server, tool: Json, module: str) -> Callable[..., Any]:
    name, schema = tool["name"], tool.get("inputSchema", {})
    parameters = list(schema.get("properties", {}))

    def call(*positional: Any, **named: Any) -> Any:
        if len(positional) > len(parameters) or named.keys() & parameters[: len(positional)]:
            raise TypeError(f"{name} takes each of {parameters} at most once")
        arguments = dict(zip(parameters, positional, strict=False)) | named
        headers = {"Mcp-Name": header_value(name), **dict(mirrored(schema, arguments))}
        result = server.request("tools/call", {"name": name, "arguments": arguments}, headers)
        if result.get("resultType", "complete") != "complete":
            raise McpError(f"{name} asks for more input, which code cannot give")
        content = result.get("content", [])
        texts = [block["text"] for block in content if block.get("type") == "text"]
        if result.get("isError"):
            raise ToolError("\n".join(texts) or f"{name} failed")
        if result.get("structuredContent") is not None:
            return result["structuredContent"]
        return "\n".join(texts) if len(texts) == len(content) else content

    call.__name__ = call.__qualname__ = identifier(name)
    call.__module__ = module
    call.__doc__ = f"{tool.get('description') or ''}\n\nArguments: {json.dumps(schema)}".lstrip()
    return call


def bind(module_name: str) -> None:
    module, server = sys.modules[module_name], Server(module_name.rpartition(".")[2])
    module.__doc__ = f"The tools of the MCP server {server.name}."
    for tool in list_tools(server):
        call = function(server, tool, module_name)
        while hasattr(module, call.__name__):
            call.__name__ += "_"
        setattr(module, call.__name__, call)
