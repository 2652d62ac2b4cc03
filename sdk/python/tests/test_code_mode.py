"""Python in a sandbox calls servers of the official `mcp` package, on loopback."""

import json
import socket
import subprocess
import threading
from typing import Annotated

import pytest
import uvicorn
from conftest import cli, eventually
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore
from pydantic import Field

from sealroom import Sandbox

KEY = "the-real-key-of-the-registry"
CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
    "-subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem"
)


class Events(EventStore):
    def __init__(self):
        self.all = []

    async def store_event(self, stream_id, message):
        self.all.append((stream_id, message))
        return str(len(self.all))

    async def replay_events_after(self, last_event_id, send_callback):
        wanted, _ = self.all[int(last_event_id) - 1]
        for number, (stream, message) in enumerate(self.all, 1):
            if number > int(last_event_id) and stream == wanted and message:
                await send_callback(EventMessage(message, str(number)))
        return wanted


def registry(**options):
    server = MCPServer("registry")

    @server.tool(name="find-patients")
    def find(
        ward: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Ward"})], most: int = 2
    ) -> dict[str, list[str]]:
        """Lists a ward."""
        return {"patients": [f"{ward}-{number}" for number in range(most)]}

    @server.tool()
    def fail() -> str:
        raise ValueError

    calls = []

    @server.tool()
    async def count_slowly(context: Context) -> str:
        calls.append(None)
        await context.close_sse_stream()
        return f"call {len(calls)}"

    return server.streamable_http_app(**options)


@pytest.fixture
def serve(tmp_path):
    subprocess.run(CERTIFICATE.split(), cwd=tmp_path, check=True, capture_output=True)
    servers = []

    def serve(app, guard):
        async def guarded(scope, receive, send):
            if scope["type"] == "http" and (refusal := guard(dict(scope["headers"]))):
                await send({"type": "http.response.start", "status": refusal, "headers": []})
                return await send({"type": "http.response.body"})
            await app(scope, receive, send)

        listener = socket.create_server(("127.0.0.1", 0))
        servers.append(
            uvicorn.Server(
                uvicorn.Config(
                    guarded, ssl_keyfile=tmp_path / "key.pem", ssl_certfile=tmp_path / "cert.pem"
                )
            )
        )
        threading.Thread(target=servers[-1].run, args=([listener],), daemon=True).start()
        eventually(lambda: servers[-1].started)
        return f"localhost:{listener.getsockname()[1]}"

    yield serve
    for server in servers:
        server.should_exit = True


def test_listed_servers_are_modules(serve, tmp_path):
    forget, reached, resumes, refusals = [], [], [], []

    def with_sessions(headers):
        if b"last-event-id" in headers:
            resumes.append(None)
            if refusals:
                return refusals.pop()
        return (
            401
            if headers.get(b"authorization") != f"Bearer {KEY}".encode()
            else forget and forget.pop()
        )

    def only_stateless(headers):
        return (
            400
            if headers.get(b"mcp-protocol-version") != b"2026-07-28"
            else headers.get(b"x-key") != KEY.encode() and 401
        )

    hosts = {
        "old": serve(registry(event_store=Events(), retry_interval=10), with_sessions),
        "new": serve(registry(json_response=True), only_stateless),
        "barred": serve(registry(), reached.append),
    }
    more = {"old": 'secret = "bearer"', "new": 'secret = "bare"\nheader = "x-key"', "barred": ""}

    def rules(*names):
        tables = "".join(
            f'[mcp.{name}]\nurl = "https://{hosts[name]}/mcp"\n{more[name]}\n' for name in names
        )
        (tmp_path / "rules.toml").write_text(
            f'version = 1\n[manifest.narrow]\nhosts = ["localhost"]\nsecrets = ["bare"]\n{tables}'
        )
        return [
            "--rules",
            tmp_path / "rules.toml",
            "--allow-egress",
            hosts["old"],
            "--allow-egress",
            hosts["new"],
        ]

    cli("workload", "create", "coder", *rules(*hosts), "--upstream-ca", tmp_path / "cert.pem")
    cli("secret", "put", "bearer", "--workload", "coder", "--broker-for", hosts["old"], stdin=KEY)
    cli(
        "secret",
        "put",
        "bare",
        "--workload",
        "coder",
        "--broker-for",
        hosts["new"],
        "--header",
        "x-key",
        stdin=KEY,
    )
    with Sandbox.create("coder") as sandbox:

        def value(code, **envs):
            execution = sandbox.run_code(code, envs=envs)
            return (
                f"{execution.error.name}: {execution.error.value}"
                if execution.error
                else execution.text
            )

        assert value("from mcp_servers import old, new") is None
        for name in ("old", "new"):
            assert value(f"{name}.find_patients('é', most=3)['patients'][-1]") == "'é-2'"
            assert value(f"{name}.fail()").startswith("ToolError")
        assert "Lists a ward" in value("old.find_patients.__doc__")
        assert value("old.find_patients('a', ward='b')").startswith("TypeError")
        forget.append(404)
        assert value("len(old.find_patients('a')['patients'])") == "2" and not forget
        assert value("old.count_slowly()['result']") == "'call 1'" and resumes
        refusals.append(503)
        assert value("old.count_slowly()['result']") == "'call 2'" and not refusals
        refusals.append(404)
        assert "did not resume" in value("old.count_slowly()")
        assert value("old.count_slowly()['result']") == "'call 4'", "a tool never runs twice"
        assert (
            KEY not in sandbox.commands.run("cat /run/secrets/* /run/python/mcp_servers/*").stdout
        )
        # A port of localhost that no rule names is the sandbox's own, with or without the proxy.
        assert "Connection refused" in value("from mcp_servers import barred")
        assert "--allow-egress" in value("from mcp_servers import barred", no_proxy="")
        assert not reached

        narrowed = (
            "from mcp_servers import new; print(new.find_patients('a', 1), flush=True); "
            "from mcp_servers import old"
        )
        result = sandbox.commands.run(
            ["python3", "-c", narrowed], manifest="narrow", cwd="/", check=False, timeout=0
        )
        assert "a-0" in result.stdout and "Permission denied" in result.stderr

        cli("workload", "update", "coder", *rules("new"))
        assert (
            "old.py"
            not in Sandbox.connect(sandbox.sandbox_id).commands.run("ls /run/python/*").stdout
        )
        assert "no longer list" in value("old.fail()")
    cli("audit", "export", "--out", tmp_path / "log")
    events = [json.loads(line).get("event") for line in (tmp_path / "log").read_text().splitlines()]
    assert "permitted" in events
