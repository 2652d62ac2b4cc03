"""MCP over Streamable HTTP. An image need hold no more than Python's own library."""

from __future__ import annotations

import base64
import itertools
import json
import os
import threading
from collections.abc import Iterator
from typing import IO, Any

WITH_SESSION = "2025-11-25"
STATELESS = "2026-07-28"
NO_SUCH_METHOD, NO_SUCH_VERSION = -32601, -32022
CLIENT = {"name": "sealroom", "version": "1"}
TIMEOUT_SECONDS = 3700  # An approval may take an hour.
MAX_BYTES = 64 << 20

Json = dict[str, Any]


class McpError(Exception):
    """The server, or the sandbox's proxy, did not carry out a request."""

    def __init__(self, message: str, *, status: int | None = None, code: int | None = None):
        super().__init__(message)
        self.status = status
        self.code = code


def listed() -> dict[str, Json]:
    with open(os.path.join(os.path.dirname(__file__), "_servers.json"), "rb") as file:
        servers: dict[str, Json] = json.load(file)
    return servers


def header_value(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    if text.isascii() and text.isprintable() and text == text.strip() and text[:2] != "=?":
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def events(stream: IO[bytes]) -> Iterator[bytes]:
    data: list[bytes] = []
    size = 0
    while line := stream.readline(MAX_BYTES + 1):
        size += len(line)
        if size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES} bytes")
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif not line.strip():
            if event := b"".join(data).strip():
                yield event
            data, size = [], 0


class Server:
    def __init__(self, name: str) -> None:
        self.name = name
        self.numbers = itertools.count(1)
        self.opening = threading.Lock()
        self.version: str | None = None
        self.session: str | None = None

    def request(self, method: str, params: Json, mirrored: dict[str, str] | None = None) -> Json:
        try:
            return self.request_once(method, params, mirrored or {})
        except McpError as error:
            # The server has forgotten the session, and so did nothing.
            if error.status != 404 or self.session is None:
                raise
        self.version = self.session = None
        return self.request_once(method, params, mirrored or {})

    def request_once(self, method: str, params: Json, mirrored: dict[str, str]) -> Json:
        with self.opening:
            if self.version is None:
                self.open()
        if self.version != STATELESS:
            return self.post(method, params, {})
        about = {"protocolVersion": STATELESS, "clientInfo": CLIENT, "clientCapabilities": {}}
        meta = {f"io.modelcontextprotocol/{key}": value for key, value in about.items()}
        return self.post(method, {**params, "_meta": meta}, {"Mcp-Method": method, **mirrored})

    def open(self) -> None:
        hello = {"protocolVersion": WITH_SESSION, "capabilities": {}, "clientInfo": CLIENT}
        try:
            self.version = str(self.post("initialize", hello, {}).get("protocolVersion"))
            self.post("notifications/initialized", {}, {})
        except McpError as error:
            self.version = self.session = None
            if error.status != 400 and error.code not in (NO_SUCH_METHOD, NO_SUCH_VERSION):
                raise
            self.version = STATELESS

    def post(self, method: str, params: Json, headers: dict[str, str]) -> Json:
        # These take a second to import in an emulated guest.
        import http.client
        import urllib.request

        settings = listed().get(self.name)
        if settings is None:
            raise McpError(f"the workload's rules no longer list {self.name}")
        message: Json = {"jsonrpc": "2.0", "method": method, "params": params}
        if not method.startswith("notifications/"):
            message["id"] = next(self.numbers)
        body = json.dumps(message, allow_nan=False).encode()
        # With no handler for redirects or errors, each answer comes back as it is.
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.HTTPSHandler())
        try:
            request = urllib.request.Request(
                settings["url"], body, headers | self.headers(settings)
            )
            with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                if method == "initialize":
                    self.session = response.headers.get("Mcp-Session-Id")
                return self.answer(response, message.get("id"))
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise McpError(f"{self.name} gave no answer: {error}") from error

    def headers(self, settings: Json) -> dict[str, str]:
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "User-Agent": "sealroom",
            "MCP-Protocol-Version": self.version,
            "Mcp-Session-Id": self.session,
        }
        if settings["secret"]:
            with open(f"/run/secrets/{settings['secret']}") as file:
                secret = file.read().strip()
            if not (secret.isascii() and secret.isprintable()):
                raise McpError(f"the secret {settings['secret']} does not fit in a header")
            name = settings["header"]
            headers[name or "Authorization"] = secret if name else f"Bearer {secret}"
        return {name: value for name, value in headers.items() if value}

    def answer(self, response: Any, number: int | None) -> Json:
        status, kind = response.status, response.headers.get_content_type()
        if number is None and status < 300:
            return {}
        if kind not in ("application/json", "text/event-stream"):
            detail = response.read(2000).decode(errors="replace").strip()
            raise McpError(f"{self.name}: HTTP {status}: {detail}", status=status)
        for text in events(response) if kind != "application/json" else [response.read(MAX_BYTES)]:
            match json.loads(text):
                case {"error": {"code": int(code), "message": detail}}:
                    raise McpError(f"{self.name} says: {detail}", status=status, code=code)
                case {"id": answered, "result": dict(result)} if answered == number:
                    return result
                case other if status >= 300:
                    raise McpError(f"{self.name}: HTTP {status}: {other!s:.2000}", status=status)
        raise McpError(f"{self.name} ended its answer without a result", status=status)
