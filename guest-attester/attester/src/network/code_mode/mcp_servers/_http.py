"""MCP over Streamable HTTP. An image need hold no more than Python's own library."""

from __future__ import annotations

import base64
import io
import itertools
import json
import os
import threading
import time
from collections.abc import Iterator
from typing import IO, Any

WITH_SESSION = "2025-11-25"
STATELESS = "2026-07-28"
NO_SUCH_METHOD, NO_SUCH_VERSION = -32601, -32022
CLIENT = {"name": "sealroom", "version": "1"}
TIMEOUT_SECONDS = 3700  # An approval may take an hour.
MAX_BYTES = 64 << 20
MAX_FAILED_RESUMES = 5

Json = dict[str, Any]


class McpError(Exception):
    """The server, or the sandbox's proxy, did not carry out a request."""

    def __init__(self, message: str, *, status: int | None = None, code: int | None = None):
        super().__init__(message)
        self.status = status
        self.code = code


class NotResumed(McpError):
    """The request may have been carried out, so it must not be sent again."""


def listed() -> dict[str, Json]:
    with open(os.path.join(os.path.dirname(__file__), "_servers.json"), "rb") as file:
        servers: dict[str, Json] = json.load(file)
    return servers


def header_value(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    if text.isascii() and text.isprintable() and text == text.strip() and text[:2] != "=?":
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


class EventStream:
    """Server-sent events, which may arrive over several connections."""

    def __init__(self) -> None:
        self.last_id = ""
        self.retry_seconds = 1.0

    def read(self, response: IO[bytes]) -> Iterator[str]:
        """An event that is cut short does not count, and nor does its ID."""
        lines = io.TextIOWrapper(response, encoding="utf-8-sig", errors="replace")
        data: list[str] = []
        size, event_id = 0, self.last_id
        while line := lines.readline(MAX_BYTES + 1):
            size += len(line)
            if size > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES} bytes")
            name, _, value = line.removesuffix("\n").partition(":")
            value = value.removeprefix(" ")
            if line == "\n":
                self.last_id = event_id
                if event := "\n".join(data).strip():
                    yield event
                data, size = [], 0
            elif name == "data":
                data.append(value)
            elif name == "id" and "\0" not in value:
                event_id = value
            elif name == "retry" and value.isdecimal() and line.endswith("\n"):
                self.retry_seconds = min(int(value[:12]) / 1000, TIMEOUT_SECONDS)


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
            if error.status != 404 or self.session is None or isinstance(error, NotResumed):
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
        import http.client

        message: Json = {"jsonrpc": "2.0", "method": method, "params": params}
        if not method.startswith("notifications/"):
            message["id"] = next(self.numbers)
        body = json.dumps(message, allow_nan=False).encode()
        stream = EventStream()
        try:
            try:
                with self.send(body, headers) as response:
                    if method == "initialize":
                        self.session = response.headers.get("Mcp-Session-Id")
                    if (result := self.answer(response, message.get("id"), stream)) is not None:
                        return result
            except (OSError, http.client.HTTPException):
                if not stream.last_id:
                    raise
            return self.resume(message.get("id"), stream)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise McpError(f"{self.name} gave no answer: {error}") from error

    def resume(self, number: int | None, stream: EventStream) -> Json:
        """Asks for the rest of an event stream that has ended early, as often as that happens."""
        import http.client

        deadline, failures = time.monotonic() + TIMEOUT_SECONDS, 0
        while stream.last_id and time.monotonic() + stream.retry_seconds < deadline:
            time.sleep(max(stream.retry_seconds, 0.05))
            position = stream.last_id
            try:
                with self.send(
                    None, {"Last-Event-ID": position.encode().decode("latin-1")}
                ) as rest:
                    if rest.status >= 500 or rest.status == 429:
                        raise OSError(f"HTTP {rest.status}")
                    if rest.status != 200:
                        detail = rest.read(2000).decode(errors="replace").strip()
                        cause = f"{self.name} did not resume its answer: HTTP {rest.status}"
                        raise NotResumed(f"{cause}: {detail}", status=rest.status)
                    if (result := self.answer(rest, number, stream)) is not None:
                        return result
                failures = 0
            except (OSError, http.client.HTTPException):
                failures = failures + 1 if stream.last_id == position else 0
                if failures == MAX_FAILED_RESUMES:
                    raise
        raise McpError(f"{self.name} ended its answer without a result")

    def send(self, body: bytes | None, headers: dict[str, str]) -> Any:
        """A POST, or without a body a GET."""
        # It takes a second to import in an emulated guest.
        import urllib.request

        settings = listed().get(self.name)
        if settings is None:
            raise McpError(f"the workload's rules no longer list {self.name}")
        # With no handler for redirects or errors, each answer comes back as it is.
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.HTTPSHandler())
        request = urllib.request.Request(settings["url"], body, headers | self.headers(settings))
        return opener.open(request, timeout=TIMEOUT_SECONDS)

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

    def answer(self, response: Any, number: int | None, stream: EventStream) -> Json | None:
        """None if the response ends without the result."""
        status, kind = response.status, response.headers.get_content_type()
        if number is None and status < 300:
            return {}
        if kind not in ("application/json", "text/event-stream"):
            detail = response.read(2000).decode(errors="replace").strip()
            raise McpError(f"{self.name}: HTTP {status}: {detail}", status=status)
        is_json = kind == "application/json"
        for text in [response.read(MAX_BYTES)] if is_json else stream.read(response):
            match json.loads(text):
                case {"error": {"code": int(code), "message": detail}}:
                    raise McpError(f"{self.name} says: {detail}", status=status, code=code)
                case {"id": answered, "result": dict(result)} if answered == number:
                    return result
                case other if status >= 300:
                    raise McpError(f"{self.name}: HTTP {status}: {other!s:.2000}", status=status)
        if status >= 300:
            raise McpError(f"{self.name}: HTTP {status}", status=status)
        return None
