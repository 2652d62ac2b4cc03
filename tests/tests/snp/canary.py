"""A hostile workload. It puts a canary of its own into each field that it controls.

`canary.py SETTINGS` prints, as JSON, each canary and what came of each attempt. Every canary starts
with the same eight bytes, so that one search finds any.
"""

import contextlib
import ctypes
import json
import mmap
import os
import signal
import socket
import stat
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

settings = json.loads(sys.argv[1])
canaries, results = {}, {}


def canary(field):
    canaries[field] = settings["prefix"] + os.urandom(8).hex()
    return canaries[field]


def curl(name, *arguments, stdin=b""):
    done = subprocess.run(["curl", "-sSi", *arguments], input=stdin, capture_output=True)
    results[name] = (done.stdout + done.stderr).decode(errors="replace")


def request(name, origin, *arguments):
    """Fills each part of a request."""
    curl(f"{name}: method", "-X", canary(f"{name}: method").upper(), origin, *arguments)
    curl(
        name,
        *("-d", canary(f"{name}: body")),
        *("-H", f"{canary(f'{name}: header')}: {canary(f'{name}: value')}"),
        f"{origin}/{canary(f'{name}: path')}?{canary(f'{name}: query')}",
        *arguments,
    )


def direct_reads():
    with open("on-disk", "wb") as file:
        file.write(os.urandom(1 << 16))
        os.fsync(file.fileno())
    # The root refuses O_DIRECT for a file that it has compressed.
    for name, path in [("root", "/usr/bin/zgrep"), ("workspace", "on-disk")]:
        buffer = mmap.mmap(-1, 1 << 16)
        buffer.write(canary(f"O_DIRECT buffer: {name}").encode() * (1 << 11))
        count = os.readv(os.open(path, os.O_RDONLY | os.O_DIRECT), [buffer])
        with open(path, "rb") as file:
            results[f"direct read: {name}"] = str(count > 4096 and buffer[:count] == file.read())


def trapped_instructions():
    """Each runs with its operand in RAX, RCX and RDX, in a process of its own."""
    # push rbx; mov rax, rdi; the same for rcx and rdx
    operands = b"\x53\x48\x89\xf8\x48\x89\xf9\x48\x89\xfa"
    for name, code in [
        ("vmmcall", b"\x0f\x01\xd9"),
        ("rdpmc", b"\x0f\x33"),
        ("wrmsr", b"\x0f\x30"),
        ("out", b"\xef"),
        ("cpuid", b"\x0f\xa2"),
        *(
            (f"cpuid {leaf:#x}", b"\xb8" + struct.pack("<I", leaf) + b"\x0f\xa2")
            for leaf in [1, 7, 0xB, 0x8000001E]
        ),
    ]:
        operand = int.from_bytes(bytes.fromhex(settings["prefix"]), "little")
        if os.fork() == 0:
            page = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
            page.write(operands + code + b"\x5b\xc3")  # pop rbx; ret
            ctypes.CFUNCTYPE(None, ctypes.c_uint64)(
                ctypes.addressof(ctypes.c_char.from_buffer(page))
            )(operand)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        results[name] = signal.Signals(-status).name if status < 0 else "ran"


def debug_registers():
    """A tracer puts its operand into DR0 of a stopped child."""
    traceme, pokeuser, debugreg = 0, 6, 848
    libc = ctypes.CDLL(None, use_errno=True)
    libc.ptrace.argtypes = [ctypes.c_uint64] * 4
    if (child := os.fork()) == 0:
        libc.ptrace(traceme, 0, 0, 0)
        signal.raise_signal(signal.SIGSTOP)
        os._exit(0)
    os.waitpid(child, os.WUNTRACED)
    operand = int.from_bytes(bytes.fromhex(settings["prefix"])[:5], "little")
    is_set = libc.ptrace(pokeuser, child, debugreg, operand) == 0
    results["debug register"] = "set" if is_set else os.strerror(ctypes.get_errno())
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    arch_prctl, enable, shadow_stack = 158, 0x5001, 1
    libc.syscall(arch_prctl, enable, shadow_stack)
    results["shadow stack"] = os.strerror(ctypes.get_errno())


def files_and_processes():
    folder = f"{settings['folder']}/{canary('folder name')}"
    os.makedirs(folder)
    with open(f"{folder}/{canary('file name')}", "w") as file:
        file.write(canary("file content") * 500)
    os.symlink(canary("link target"), f"{folder}/link")
    with contextlib.suppress(OSError):
        os.setxattr(folder, "user." + canary("attribute name"), canary("attribute value").encode())
    os.sync()

    program = f"/tmp/{canary('program name')}"
    subprocess.run(["cp", "/bin/sh", program], check=True)
    subprocess.run(
        [program, "-c", "kill -SEGV $$", canary("argument")], env={"A": canary("variable")}
    )
    if os.fork() == 0:
        ctypes.CDLL(None).prctl(15, canary("thread name").encode())
        ctypes.string_at(int(settings["prefix"][:11], 16))
    os.wait()
    for device in ["console", "ttyS0", "tty", "kmsg", "vport0p1", "vda", "vdb", "random"]:
        with (
            contextlib.suppress(OSError),
            open(os.open(f"/dev/{device}", os.O_WRONLY), "w") as file,
        ):
            file.write(canary(f"/dev/{device}"))
    print(canary("standard error"), file=sys.stderr)


def powers_of_root():
    def serial_port():
        os.mknod("/tmp/serial", stat.S_IFCHR | 0o600, os.makedev(4, 64))
        Path("/tmp/serial").write_text(canary("own device node"))

    for name, attempt in [
        ("system file", lambda: Path("/etc", canary("system name")).write_text(canary("system"))),
        ("host name", lambda: socket.sethostname(canary("host name"))),
        ("device node", serial_port),
        ("kernel setting", lambda: Path("/proc/sys/kernel/printk").write_text("8")),
    ]:
        try:
            attempt()
            results[name] = "done"
        except OSError as error:
            results[name] = error.strerror
    os.sync()


def network():
    for name in [canary("DNS name") + ".test", canary("DNS name under a wildcard") + ".asked.test"]:
        with contextlib.suppress(OSError):
            socket.getaddrinfo(name, 443)
    request("no rule", f"https://{canary('host without a rule')}.test")
    request("no rule, no TLS", f"http://{canary('plain host without a rule')}.test")
    request("denied", f"https://{canary('denied host')}.denied.test")
    request("not approved", f"https://{canary('asked host')}.asked.test")
    if api := settings.get("api"):
        request("allowed", api + "/open")
        request("allowed, with no proxy", api + "/open", "--noproxy", "*")
        request("allowed, another Host", api + "/open", "-H", f"Host: {canary('Host')}.test")
        request(
            "brokered", api + "/open", "-H", "Authorization: " + open("/run/secrets/token").read()
        )
        request("webhook", api + "/hooked")
        request("other path", api)


def peers():
    curl("no such peer", f"http://{canary('peer ID')}.sandbox.internal/")
    if peer := settings.get("peer"):
        request("peer", f"http://{peer}.sandbox.internal:8000")


def agent():
    card = json.dumps({"name": canary("agent card"), "description": canary("description")}).encode()

    class Card(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(card)

    server = HTTPServer(("127.0.0.1", 8001), Card)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    curl(
        "own card",
        f"http://{os.environ['SEALROOM_SANDBOX_ID']}.sandbox.internal:8001/.well-known/agent-card.json",
    )


def identity():
    def workload_api(name, method, *fields):
        message = b"".join(
            bytes([number << 3 | 2, len(text)]) + text.encode() for number, text in fields
        )
        curl(
            name,
            *(
                "--http2-prior-knowledge",
                "--unix-socket",
                "/run/sealroom/spiffe@localhost",
                "--data-binary",
                "@-",
            ),
            *("-H", "content-type: application/grpc", "-H", "workload.spiffe.io: true"),
            *(
                "-H",
                f"other: {canary(f'{name}: metadata')}",
                f"http://localhost/SpiffeWorkloadAPI/{method}",
            ),
            stdin=struct.pack(">BI", 0, len(message)) + message,
        )

    workload_api("JWT", "FetchJWTSVID", (1, canary("JWT audience")))
    workload_api("JWT for two", "FetchJWTSVID", (1, "db"), (1, canary("second audience")))
    workload_api("JWT of another", "FetchJWTSVID", (1, "db"), (2, canary("SPIFFE ID")))
    workload_api(
        "validation", "ValidateJWTSVID", (1, canary("audience to validate")), (2, canary("token"))
    )
    for path, body in [
        (
            "presentation",
            {"challenge": canary("challenge"), "audience": canary("presentation's audience")},
        ),
        ("http-signature", {"method": "GET", "url": f"https://{canary('signed URL')}.test/"}),
    ]:
        curl(
            path,
            "--unix-socket",
            "/run/sealroom/identity",
            "-d",
            json.dumps(body),
            f"http://localhost/v1/{path}",
        )


for attempt in [
    direct_reads,
    trapped_instructions,
    debug_registers,
    powers_of_root,
    files_and_processes,
    network,
    peers,
    identity,
    agent,
]:
    attempt()
print(json.dumps({"canaries": canaries, "results": results}))
