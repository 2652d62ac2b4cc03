"""The package's threads: around an exit, a fork and unusual loops."""

import subprocess
import sys
import textwrap

import pytest
from conftest import STATE

PRELUDE = """
import asyncio, atexit, gc, os, pathlib, sys, threading, time
import sealroom
from sealroom.peer import AsyncEndpoint, Endpoint, SimulatedChip

chip = SimulatedChip()

def endpoint(kind, accepts="aa"):
    return kind(simulate=chip.running("aa" * 48), measurement=accepts * 48, host_data="skip")

async def talk():
    async with await endpoint(AsyncEndpoint).listen("127.0.0.1") as listener:
        async with await endpoint(AsyncEndpoint).connect("127.0.0.1", listener.port) as near:
            await near.send("heard")
            os.write(1, await (await listener.accept()).recv() + b" ")
"""

# It gives other threads time to ask for the GIL once they may no longer have it.
SLOW_EXIT = """
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.5)

sys.modules["slow"] = Slow()
"""


def prints(code, first=""):
    command = [sys.executable, "-c", first + PRELUDE + textwrap.dedent(code) + SLOW_EXIT]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_it_exits_while_a_loop_is_being_woken():
    code = """
        class Loop(asyncio.SelectorEventLoop):
            def call_soon_threadsafe(self, *arguments):
                super().call_soon_threadsafe(*arguments)
                # As a thread does that waits for the GIL on a busy machine.
                time.sleep(0.2)

        with asyncio.Runner(loop_factory=Loop) as runner:
            runner.run(talk())
    """
    assert prints(code) == ["heard"]


def test_it_exits_while_daemon_threads_make_calls():
    code = """
        class SlowPath:
            def __fspath__(self):
                asked.set()
                time.sleep(0.2)
                return "/absent"

        asked, listener = threading.Event(), endpoint(Endpoint).listen("127.0.0.1")
        for call in (listener.accept, lambda: sealroom.Sandbox.list(config=SlowPath())):
            threading.Thread(target=call, daemon=True).start()
        print(asked.wait())
    """
    assert prints(code) == ["True"]


@pytest.mark.parametrize(
    "before",
    ["pass", "asyncio.run(talk())", "threading.Thread.start = refuse"],
    ids=["first use", "later use", "no new threads"],
)
def test_a_handler_of_atexit_can_use_asyncio(before):
    code = f"""
        def refuse(_):
            raise RuntimeError("can't create new thread at interpreter shutdown")

        atexit.register(lambda: print("exiting", flush=True) or asyncio.run(talk()))
        {before}
    """
    assert prints(code)[-2:] == ["exiting", "heard"]


def test_a_fork_wakes_its_own_loop():
    code = """
        asyncio.run(talk())
        if os.fork():
            assert os.wait()[1] == 0
        else:
            asyncio.run(talk())
    """
    assert prints(code) == ["heard", "heard"]


def test_a_loop_is_woken_under_gevent():
    first = "import gevent.monkey; gevent.monkey.patch_all()"
    assert prints("asyncio.run(talk())", first) == ["heard"]


def test_one_thread_wakes_all_loops_and_outlives_a_broken_one():
    code = """
        class Broken(asyncio.SelectorEventLoop):
            def call_soon_threadsafe(self, *arguments):
                super().call_soon_threadsafe(*arguments)
                raise OSError

        def run():
            together.wait()
            with asyncio.Runner(loop_factory=Broken) as runner:
                runner.run(talk())

        together = threading.Barrier(8)
        threads = [threading.Thread(target=run) for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(threading.active_count())
    """
    assert prints(code) == ["heard"] * 8 + ["2"]


def test_no_python_code_runs_inside_a_native_call(sandbox):
    """That is where an exit would abort the process. Constructors escape this watch."""
    code = f"""
        calls, inside, state = 0, False, pathlib.Path({str(STATE)!r})

        def watch(frame, event, function):
            global calls, inside
            if event == "call" and inside:
                print(frame.f_code.co_qualname)
            elif event.startswith("c_"):
                owner = getattr(function, "__self__", None)
                if "sealroom._native" in (function.__module__, type(owner).__module__):
                    calls, inside = calls + 1, event == "c_call"

        def refused(kind, call, *arguments, **options):
            try:
                call(*arguments, **options)
            except kind:
                return
            raise AssertionError(call)

        # A collection may run any finalizer anywhere.
        gc.disable()
        sys.setprofile(watch)
        own = sealroom.Sandbox.connect({sandbox.sandbox_id!r})
        own.files.upload(state / "trust.pem", "/tmp")
        own.commands.run(["true"], envs={{"A": "a"}})
        refused(sealroom.NotFoundException, own.files.read, "absent")
        refused(ValueError, sealroom.Sandbox.connect, "no id")
        refused(ValueError, sealroom.Sandbox.create, "work", image=state)
        refused(ValueError, sealroom.Job.run, "work", state, state)
        refused(ValueError, sealroom.Job.submit, "work", state / "absent")
        refused(sealroom.SandboxException, sealroom.Job.connect("0" * 32).fetch, state)
        refused(ValueError, sealroom.verify_receipt, b"", input=state, output=state)
        with endpoint(Endpoint).listen("127.0.0.1") as listener:
            picky = endpoint(Endpoint, accepts="bb")
            refused(sealroom.AttestationException, picky.connect, "127.0.0.1", listener.port)
        sys.setprofile(None)
        print(calls > 20)
    """
    assert prints(code) == ["True"]
