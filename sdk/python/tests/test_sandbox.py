import asyncio
import io
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from conftest import PROGRAMS, STATE, cli, eventually, running

import sealroom
from sealroom import AsyncSandbox, Sandbox


def test_the_attestation_and_the_identity_say_simulated(sandbox):
    assert sandbox.attestation.simulated and "simulated" in repr(sandbox)
    assert (
        sandbox.attestation.measurement
        == cli("image", "measure", PROGRAMS / "images/default", "--platform", "simulated").strip()
    )
    assert "passed" in [it.outcome for it in sandbox.attestation.checks if it.name == "measurement"]
    identity = sandbox.get_identity()
    assert identity.simulated and identity.spiffe_id.endswith(sandbox.sandbox_id)


def test_it_is_found_extended_and_measured(sandbox):
    [listed] = Sandbox.list({"for": "tests"})
    assert listed.sandbox_id == sandbox.sandbox_id and sandbox.is_running()
    sandbox.set_timeout(7200)
    assert sandbox.get_info().end_at > listed.end_at
    assert Sandbox.connect(sandbox.sandbox_id).get_metrics().memory_limit_bytes > 1 << 28


def test_commands(sandbox):
    run = sandbox.commands.run
    assert (
        run("echo $A$B; pwd; cat /run/secrets/key -", envs={"B": "b"}, cwd="/tmp", stdin="é").stdout
        == "ab\n/tmp\nvalueé"
    )
    assert run(["printf", "%s", "$A; *"]).stdout == "$A; *"
    assert run("cat").stdout == ""
    assert run("stty size", terminal=(11, 22)).stdout.strip() == "11 22"
    pieces = []
    run(r"printf '\303'; sleep 0.2; printf '\251'", on_stdout=pieces.append)
    assert pieces == ["é"]
    with pytest.raises(sealroom.CommandExitException) as failed:
        run("echo why >&2; exit 3")
    assert (failed.value.exit_code, pickle.loads(pickle.dumps(failed.value)).stderr) == (3, "why\n")
    assert run("exit 4", check=False).exit_code == 4
    with pytest.raises(sealroom.TimeoutException):
        run("sleep 600", timeout=0.1)


def test_background_commands(sandbox):
    handle = sandbox.commands.run("cat", background=True, stdin=True)
    handle.send_stdin("kept")
    handle.disconnect()
    handle = sandbox.commands.connect(handle.pid)
    handle.close_stdin()
    assert handle.wait().stdout == handle.wait().stdout == "kept"
    assert sandbox.commands.run("cat; echo closed", background=True).wait().stdout == "closed\n"
    handle = sandbox.commands.run("sleep 601", background=True, check=False)
    assert running(sandbox, "sleep 601") and handle.kill()
    assert handle.wait().exit_code == 137 and not sandbox.commands.kill(99999)


def test_a_command_runs_as_the_user_that_it_names(sandbox):
    assert sandbox.commands.run("id -u", user="root").stdout == "0\n"


LOGS = "head -c 6000000 /dev/zero; echo -n ready; cat; echo -n gone >&2"


def test_a_kept_handle_calls_back_and_keeps_only_the_latest_output(sandbox, monkeypatch):
    monkeypatch.setattr("sealroom._output.MAX_BYTES", 1 << 20)
    heard, late = [], []
    server = sandbox.commands.run(LOGS, background=True, stdin=True, on_stdout=heard.append)
    eventually(lambda: "".join(heard[-5:]).endswith("ready"))
    server.close_stdin()
    eventually(lambda: not running(sandbox, "echo -n ready"))
    result = server.wait(on_stderr=late.append)
    assert (sum(map(len, heard)), "".join(late)) == (6_000_005, "gone")
    assert (len(result.stdout), result.dropped_bytes) == (1 << 20, 6_000_005 - (1 << 20))

    async def main():
        own, ended = await AsyncSandbox.connect(sandbox.sandbox_id), asyncio.Event()
        await own.commands.run(LOGS, background=True, on_stderr=lambda _: ended.set())
        await asyncio.wait_for(ended.wait(), 600)

    asyncio.run(main())


def test_a_faulty_callback_stalls_nothing_and_is_raised_by_wait(sandbox, caplog):
    handle = sandbox.commands.run(LOGS, background=True, on_stdout=lambda _: 1 / 0)
    eventually(lambda: not running(sandbox, "echo -n ready"))
    with pytest.raises(ZeroDivisionError):
        handle.wait()
    assert handle.wait(on_stdout=len).stderr == "gone" and "callback failed" in caplog.text


def test_a_dropped_handle_leaves_no_thread(sandbox):
    pid = sandbox.commands.run("sleep 604", background=True).pid
    eventually(lambda: "sealroom-reader" not in [it.name for it in threading.enumerate()])
    assert running(sandbox, "sleep 604") and sandbox.commands.kill(pid)


def test_a_flood_of_output_is_an_error_and_ends_its_command(sandbox, monkeypatch):
    monkeypatch.setattr("sealroom._output.MAX_BYTES", 1 << 20)
    with pytest.raises(sealroom.SandboxException, match="larger than"):
        sandbox.commands.run("yes flood", timeout=0)
    eventually(lambda: not running(sandbox, "yes flood"))


def test_files(sandbox, tmp_path):
    files, data = sandbox.files, os.urandom(700_000)
    files.make_dir("folder")
    with files.watch_dir("folder") as watch:
        files.make_dir("folder/new")
        assert watch.next() == sealroom.FilesystemEvent("created", "new")
        with pytest.raises(TimeoutError):
            watch.next(timeout=0.1)
        files.remove("folder/new")
        assert "removed" in [it.type for it in eventually(watch.get_new_events)]
    files.write("folder/a b.txt", io.StringIO("é\r\n"))
    files.rename("folder/a b.txt", "folder/b")
    assert files.read("folder/b") == "é\r\n"
    (tmp_path / "big").write_bytes(data)
    files.upload(tmp_path / "big", "folder")
    files.download("folder/big", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == files.read("folder/big", format="bytes") == data
    assert [(it.path, it.type, it.size) for it in files.list("folder")] == [
        ("/workspace/folder/b", "file", 4),
        ("/workspace/folder/big", "file", len(data)),
    ]
    with pytest.raises(ValueError, match="format='bytes'"):
        files.read("folder/big")
    files.remove("folder")
    assert not files.exists("folder") and files.get_info("/tmp").type == "dir"
    with pytest.raises(sealroom.NotFoundException):
        files.download("folder/big", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == data and len(os.listdir(tmp_path)) == 2


def test_the_home_folder_has_its_usual_names(sandbox, tmp_path):
    files = sandbox.files
    files.make_dir("~/home")
    with files.watch_dir("~/home") as watch:
        files.write("~/home/a.csv", "a")
        assert watch.next().type == "created"
    files.write("/home/user/home/b.csv", "b")
    files.rename("/home/user/home/a.csv", "~/home/c.csv")
    assert sandbox.commands.run("cat ~/home/*").stdout == "ba" and not files.exists("./~")
    assert [it.path for it in files.list("~/home/")] == [f"/workspace/home/{n}.csv" for n in "bc"]
    assert files.get_info("/home/user").path == files.get_info("~").path == "/workspace"
    files.download("~/home", tmp_path)
    files.upload(tmp_path / "home", "~/home")
    assert files.read("/home/user/home/home/c.csv") == "a"
    files.remove("~/home")
    assert not files.exists("home")


def test_file_calls_act_as_root_when_asked(sandbox):
    sandbox.files.write("/srv/app/main.py", "x", user="root")
    sandbox.commands.run("chmod 700 /srv/app", user="root")
    with pytest.raises(sealroom.FilePermissionException):
        sandbox.files.read("/srv/app/main.py", user="user")
    assert sandbox.files.read("/srv/app/main.py", user="root") == "x"
    sandbox.files.remove("/srv/app", user="root")
    assert not sandbox.files.exists("/srv/app")


def test_a_cells_timeout_spares_what_earlier_cells_started(sandbox):
    sandbox.run_code("import os, subprocess; server = subprocess.Popen(['sleep', '999'])")
    slow = sandbox.run_code("os.system('sleep 999')", timeout=5)
    assert slow.timed_out
    assert sandbox.run_code("print(server.poll()); server.kill()").logs.stdout == ["None\n"]


def test_a_file_error_has_its_own_type(sandbox):
    files = sandbox.files
    files.write("/tmp/plain", "")
    sandbox.commands.run("ln -s loop /tmp/loop")
    for kind, call, *arguments in [
        (sealroom.FileNotFoundException, files.read, "absent"),
        (sealroom.FileExistsException, files.make_dir, "/tmp/plain"),
        (sealroom.FilePermissionException, files.write, "/etc/new", ""),
        (sealroom.FilePermissionException, files.write, "/run/secrets/key", ""),
        (sealroom.IsADirectoryException, files.read, "/tmp"),
        (sealroom.IsADirectoryException, files.write, "/tmp", ""),
        (sealroom.NotADirectoryException, files.write, "/tmp/plain/inner", ""),
        (sealroom.NotADirectoryException, files.list, "/tmp/plain"),
        (sealroom.FileException, files.read, "/tmp/loop"),
    ]:
        with pytest.raises(sealroom.FileException) as failed:
            call(*arguments)
        assert type(pickle.loads(pickle.dumps(failed.value))) is kind, arguments
    assert not files.exists("/tmp/plain/inner")
    sandbox.commands.run("cat /dev/zero >/dev/shm/all", check=False)
    with pytest.raises(sealroom.NotEnoughSpaceException):
        files.write("/dev/shm/more", bytes(10_000))
    files.remove("/dev/shm/all")


def test_calls_wait_their_turn_and_watches_take_none(sandbox):
    async def main():
        own = await AsyncSandbox.connect(sandbox.sandbox_id)
        await own.files.make_dir("/tmp/still")
        watches = [await own.files.watch_dir("/tmp/still") for _ in range(64)]
        with pytest.raises(sealroom.SandboxException, match="at most 64 watches"):
            await own.files.watch_dir("/tmp/still")
        await asyncio.gather(*(own.files.write(f"/tmp/turns/{n}", str(n)) for n in range(100)))
        read = await asyncio.gather(*(own.files.read(f"/tmp/turns/{n}") for n in range(100)))
        assert read == list(map(str, range(100)))
        cells = await asyncio.gather(*(own.run_code("echo $((++n))", "bash") for _ in range(100)))
        assert sorted(int(*it.logs.stdout) for it in cells) == list(range(1, 101))
        for watch in watches:
            await watch.stop()

    asyncio.run(main())


def test_cells_are_a_notebooks(sandbox):
    run = sandbox.run_code
    cell = """
        %matplotlib inline
        import asyncio, os
        !printenv A B
        await asyncio.sleep(0, 7)
    """
    execution = run(cell, envs={"B": "b"})
    assert (execution.text, execution.logs.stdout, execution.error) == ("7", ["a\n", "b\n"], None)
    assert run("os.environ['A'] += os.getenv('B', '!'); get_ipython().__class__").error is None
    assert run("os.environ['A']").text == "'a!'" and not sandbox.files.exists("~/.ipython")

    assert run("cd /tmp; set -e; false; cd /", "bash").error.value == "1"
    assert run("sleep 600; cd /", "bash", timeout=0.1).timed_out
    assert run("echo $A; pwd", language="bash").logs.stdout == ["a\n", "/tmp\n"]
    run("{ head -c 3000000 /dev/zero; touch logged; } &", "bash")
    eventually(lambda: sandbox.files.exists("/tmp/logged"))
    with pytest.raises(sealroom.SandboxException, match="has no `node`"):
        run("1", "js")
    with pytest.raises(ValueError, match="cobol"):
        run("1", "cobol")


def test_code_and_ports(sandbox):
    sandbox.run_code("x = 6")
    execution = sandbox.run_code("print('a\\nb'); x * 7")
    assert (execution.text, execution.logs.stdout, execution.error) == ("42", ["a\n", "b\n"], None)
    assert len(sandbox.run_code("print('\\n' * 200_000)").logs.stdout) == 100_001
    sandbox.remove_code_context()
    assert sandbox.run_code("x").error.name == "NameError"
    assert sandbox.list_code_contexts() == ["default"]
    sandbox.files.write("page", "served")
    sandbox.run_code(
        "import http.server as h, threading; threading.Thread(target="
        "h.HTTPServer(('127.0.0.1', 8000), h.SimpleHTTPRequestHandler).serve_forever).start()"
    )
    with sandbox.forward(8000) as port:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(f"http://{port.host}:{port.port}/page").read() == b"served"


def test_a_waiting_thread_holds_no_gil(sandbox):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(
            sandbox.commands.run, "until [ -e /tmp/go ]; do sleep 0.1; done; echo went"
        )
        eventually(lambda: running(sandbox, "/tmp/go"))
        sandbox.files.write("/tmp/go", "")
        assert waiting.result().stdout == "went\n"


def test_asyncio_runs_many_at_once_and_cancels(sandbox):
    async def main():
        own, heard = await AsyncSandbox.connect(sandbox.sandbox_id), asyncio.Queue()
        task = asyncio.create_task(
            own.commands.run("echo up; sleep 602", timeout=0, on_stdout=heard.put)
        )
        assert await heard.get() == "up\n"
        results = await asyncio.gather(*(own.commands.run(f"echo {n}") for n in range(40)))
        assert [int(it.stdout) for it in results] == list(range(40))
        await own.files.write("async", b"1")
        assert (await own.run_code("open('async').read()")).text == "'1'"
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    eventually(lambda: not running(sandbox, "sleep 602"))


def python(code):
    prelude = "import signal, sealroom; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    return subprocess.Popen(
        [sys.executable, "-u", "-c", prelude + code],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_ctrl_c_ends_a_command_and_its_sandbox():
    child = python(
        "with sealroom.Sandbox.create('work') as s: "
        "s.commands.run('echo $SEALROOM_SANDBOX_ID; sleep 999', timeout=0, on_stdout=print)"
    )
    made = child.stdout.readline().strip()
    child.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in child.communicate()[1]
    with pytest.raises(sealroom.NotFoundException, match="was killed"):
        Sandbox.connect(made)


def test_ctrl_c_during_a_launch_leaves_no_sandbox():
    def vms():
        return {it for it in (STATE / "hostd/vms").iterdir() if it.is_dir()}

    before = vms()
    child = python(
        "with sealroom.Sandbox.create('work', metadata={'for': 'ctrl-c'}): signal.pause()"
    )
    launched = eventually(lambda: vms() - before)
    child.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in child.communicate()[1]
    assert Sandbox.list({"for": "ctrl-c"}) == []
    eventually(lambda: not vms() & launched)


def test_a_fork_connects_anew(sandbox):
    child = python(f"""
import os
s = sealroom.Sandbox.connect({sandbox.sandbox_id!r})
if os.fork():
    os.wait()
else:
    print(sealroom.Sandbox.connect(s.sandbox_id).commands.run("echo anew").stdout)
    s.commands.run("true")
""")
    out, errors = child.communicate()
    assert out.strip() == "anew" and "before a fork" in errors


def test_a_workspace_is_paused_at_the_end_of_its_block():
    async def write():
        async with await AsyncSandbox.create("work", workspace="notes") as first:
            await first.files.write("note", "kept")

    asyncio.run(write())
    with Sandbox.create("work", workspace="notes") as second:
        assert second.files.read("note") == "kept"
        assert second.pause() == 2


def test_a_scope_that_cancels_every_await_leaves_no_sandbox():
    async def main():
        with anyio.CancelScope() as scope:
            async with await AsyncSandbox.create("work", metadata={"for": "anyio"}):
                scope.cancel()
                await anyio.sleep_forever()

    anyio.run(main)
    eventually(lambda: not Sandbox.list({"for": "anyio"}))


def test_a_refusal_carries_the_failed_checks():
    with pytest.raises(sealroom.AttestationException) as refused:
        Sandbox.create("work", image=PROGRAMS / "images/example-job")
    [check] = pickle.loads(pickle.dumps(refused.value)).failed_checks
    assert check.name == "measurement" and check.actual not in check.expected


def test_mistakes_are_named(sandbox, monkeypatch):
    with pytest.raises(sealroom.SandboxException, match="absent"):
        Sandbox.create("absent")
    with pytest.raises(ValueError, match="workload"):
        Sandbox.create("a b")
    with pytest.raises(TypeError, match="'template'"):
        Sandbox.create("work", template="base")
    for timeout in (-1, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="timeout"):
            sandbox.commands.run("true", timeout=timeout)
    monkeypatch.delenv("SEALROOM_CONFIG")
    with pytest.raises(ValueError, match="dev up"):
        Sandbox.create("work")
    assert Sandbox.list({"for": "tests"}, config=STATE / "client.toml")


def test_a_timeout_around_a_block_saves_its_workspace_and_a_kill_lists_what_it_discards():
    async def work():
        async with asyncio.timeout(None) as limit:
            async with await AsyncSandbox.create("work", workspace="timed") as sandbox:
                await sandbox.files.write("kept", "text")
                limit.reschedule(0)
                await asyncio.sleep(600)

    with pytest.raises(TimeoutError):
        asyncio.run(work())
    with Sandbox.create("work", workspace="timed") as sandbox:
        assert sandbox.files.read("kept") == "text"
        assert sandbox.checkpoint() == 2
        sandbox.files.write("kept", "lost")
        assert "kept" in sandbox.kill().paths


def test_folders_are_copied_with_their_links(sandbox, tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/link").symlink_to("absent")
    sandbox.files.upload(tmp_path / "tree", "/tmp")
    sandbox.files.download("/tmp/tree", tmp_path / "back")
    assert str((tmp_path / "back/link").readlink()) == "absent"


def test_a_forward_that_is_cut_resets_its_reader(sandbox):
    serve = "import socket, time; it = socket.create_server(('', 8123)); "
    server = sandbox.commands.run(
        ["python3", "-c", serve + "c = it.accept()[0]; c.send(b'part'); time.sleep(600)"],
        background=True,
    )
    eventually(lambda: ":1FBB" in sandbox.commands.run(["cat", "/proc/net/tcp"]).stdout)
    with sandbox.forward(8123) as port:
        reader = socket.create_connection((port.host, port.port))
        assert reader.recv(4) == b"part"
    with reader, pytest.raises(ConnectionResetError):
        reader.recv(1)
    server.kill()


def test_an_interrupted_pause_says_how_to_finish_it(monkeypatch):
    async def interrupted(_):
        raise KeyboardInterrupt

    sandbox = Sandbox.create("work", workspace="interrupted")
    monkeypatch.setattr(AsyncSandbox, "pause", interrupted)
    with pytest.warns(RuntimeWarning, match="saves its workspace"):
        with pytest.raises(KeyboardInterrupt), sandbox:
            pass
    sandbox.kill()
