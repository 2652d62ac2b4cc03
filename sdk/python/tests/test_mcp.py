"""The official client drives `sealroom mcp`."""

import asyncio
import base64
import json
import os
import subprocess

import pytest
from conftest import PROGRAMS, cli, eventually, running
from mcp import Client, MCPError, StdioServerParameters

from sealroom import Sandbox

FIGURE = "class Figure:\n  def _repr_png_(self): return b'png' * size\n"
TABLE = "display({'application/vnd.sealroom.table+json': {'b': [1], 'a': [None]}}, raw=True)"


def server(*arguments):
    return StdioServerParameters(
        command=str(PROGRAMS / "sealroom"), args=["mcp", *arguments], env=dict(os.environ)
    )


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_each_tool(sandbox, mode):
    async def main():
        async with Client(server("--sandbox", sandbox.sandbox_id), mode=mode) as client:

            async def call(name, fails=False, **arguments):
                result = await client.call_tool(name, arguments)
                assert result.is_error == fails, result
                return result.structured_content or result.content[0].text

            assert len((await client.list_tools()).tools) == 6
            assert "simulated" in client.instructions
            shown = await call("show_attestation")
            assert shown["simulated"] and shown["measurement"] == sandbox.attestation.measurement

            ran = await call(
                "run_command",
                True,
                command="echo first; head -c 3000000 /dev/zero | tr '\\0' x; echo last; exit 3",
            )
            assert ran["exit_code"] == 3 and len(ran["stdout"]) < 33_000
            assert ran["stdout"].startswith("first") and ran["stdout"].endswith("last\n")
            assert (await call("run_command", True, command="sleep 600", timeout_seconds=1))[
                "timed_out"
            ]

            await call("run_code", code="size = 1")
            assert "ZeroDivisionError" in (await call("run_code", True, code="size / 0"))["error"]
            ran = await call("run_code", code="declare -i n=6*7; echo $n", language="bash")
            assert ran["stdout"] == "42\n"
            assert "cobol" in await call("run_code", True, code="", language="cobol")
            assert (await call("run_command", command="id -u", user="root"))["stdout"] == "0\n"
            assert (await call("run_code", code=TABLE))["tables"] == [{"b": [1], "a": [None]}]
            await asyncio.gather(*(call("list_files", path="/etc/sealroom") for _ in range(100)))
            figures = await client.call_tool(
                "run_code", {"code": FIGURE + "for _ in range(5): display(Figure())"}
            )
            assert [it.type for it in figures.content] == ["text"] + ["image"] * 4

            text, whole, offset = "a" + "é" * 60_000, "", 0
            await call("write_file", path="mcp/text", content=text)
            while offset is not None:
                part = await call("read_file", path="mcp/text", offset=offset)
                whole, offset = whole + part["content"], part["next_offset"]
                assert len(part["content"].encode()) <= 48 << 10
            assert whole == text
            await call("run_command", command="truncate -s 1T /tmp/far; echo end >>/tmp/far")
            for offset, content in [(1 << 40, "end\n"), (2**64 - 1, "")]:
                part = await call("read_file", path="/tmp/far", offset=offset)
                assert (part["content"], part["next_offset"]) == (content, None)
            await call("write_file", path="mcp/bytes", content="/wA=", base64=True)
            part = await call("read_file", path="mcp/bytes")
            assert part["base64"] and base64.b64decode(part["content"]) == b"\xff\0"
            assert [it["name"] for it in (await call("list_files", path="mcp"))["entries"]] == [
                "bytes",
                "text",
            ]
            assert (await call("list_files"))["entries"]
            await call("run_command", command="mkdir -p /tmp/many; cd /tmp/many; touch $(seq 203)")
            assert (await call("list_files", path="/tmp/many"))["left_out"] == 3

            assert "absent" in await call("read_file", True, path="absent")
            assert "cmd" in await call("run_command", True, cmd="true")
            assert "3600" in await call("run_command", True, command="true", timeout_seconds=0)
            with pytest.raises(MCPError, match="no tool"):
                await client.call_tool("absent", {})

            waiting = asyncio.create_task(
                call("run_command", command="sleep 603", timeout_seconds=3600)
            )
            await asyncio.to_thread(eventually, lambda: running(sandbox, "sleep 603"))
            waiting.cancel()
            await asyncio.to_thread(eventually, lambda: not running(sandbox, "sleep 603"))

    asyncio.run(main())
    assert sandbox.is_running()


def test_its_own_sandbox_is_replaced_once_it_has_ended_and_ends_with_the_input():
    command = [PROGRAMS / "sealroom", "mcp", "--workload", "work", "--label", "for=mcp"]
    command += ["--workspace", "mcp"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=child.stdin, flush=True)

    def ask(method, **params):
        send(id=1, method=method, params=params)
        return json.loads(child.stdout.readline())

    def attest():
        return ask("tools/call", name="show_attestation")["result"]

    ask(
        "initialize",
        protocolVersion="2025-06-18",
        capabilities={},
        clientInfo={"name": "test", "version": "1"},
    )
    send(method="notifications/initialized")
    assert Sandbox.list({"for": "mcp"}) == []
    print("no JSON", file=child.stdin)
    assert "error" in ask(
        "tools/call", name="write_file", arguments={"path": "a", "content": "x" * (17 << 20)}
    )
    first = attest()["structuredContent"]["id"]
    Sandbox.connect(first).kill()
    eventually(lambda: "the next call starts a new one" in str(attest()))
    assert attest()["structuredContent"]["id"] != first
    child.stdin.close()
    assert child.wait() == 0 and Sandbox.list({"for": "mcp"}) == []
    assert [it["version"] > 0 for it in json.loads(cli("workspace", "list", "--json"))] == [True]
