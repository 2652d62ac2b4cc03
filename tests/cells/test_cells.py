"""The guest's interpreters, run on this machine. The tests of `vm` run them in a sandbox."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "guest-attester/attester/src/workload/code/interpreters"
TABLE = "application/vnd.sealroom.table+json"
PYTHON = f"import sys; sys.path.insert(0, '{SOURCES}'); import sealroom_cells as it; it.serve()"
NODE = f"require('{SOURCES}/cells.js')((name, options) => import(name, options))"
PROGRAMS = {
    "ipython": [sys.executable, "-c", PYTHON],
    "plain": [sys.executable, "-c", PYTHON],
    "javascript": ["sh", "-c", 'exec node --expose-internals -e "$0" 3<&0 </dev/null', NODE],
    "bash": ["bash", "-c", f"source {SOURCES}/cells.bash", "bash"],
}


@dataclass
class Ran:
    results: list = field(default_factory=list)
    text: str | None = None
    error: list | None = None
    printed: str = ""

    @property
    def pictures(self):
        return [it["image/png"] for it in self.results if "image/png" in it]


class Interpreter:
    def __init__(self, kind, folder, preload=()):
        self.kind, self.home = kind, folder / "home"
        self.home.mkdir()
        (folder / "tmp").mkdir()
        temporary = str(folder / "tmp")
        variables = {"HOME": str(self.home), "TMPDIR": temporary, "MPLCONFIGDIR": temporary}
        if kind == "plain":
            (folder / "IPython.py").write_text("raise ModuleNotFoundError(name='IPython')")
            variables["PYTHONPATH"] = str(folder)
        (self.home / "pdb.py").write_text("raise SystemExit('the working folder came first')")
        own, other = socket.socketpair()
        own.settimeout(300)
        with other, open(folder / "printed", "ab") as printed:
            self.process = subprocess.Popen(
                [*PROGRAMS[kind], *preload],
                stdin=other,
                stdout=printed,
                stderr=printed,
                cwd=self.home,
                env={**os.environ, **variables},
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.channel = own.makefile("rwb")
        self.printed = open(folder / "printed")

    def send(self, **fields):
        for kind, texts in fields.items():
            for text in texts:
                self.channel.write(f"{kind} {len(text.encode())}\n{text}".encode())
        self.channel.flush()

    def take(self, keep=(), once=(), code="# Mine\nimport os; import heavy as h\nh"):
        self.send(keep=keep, once=once, take=[code])
        return self.channel.read(9) == b".\0\0\0\4null"

    def run(self, code, keep=(), once=(), interrupt=False):
        """With `interrupt`, the code must print something when it is ready for it."""
        self.send(keep=keep, once=once, code=[code])
        ran, formats = Ran(), {}
        if interrupt:
            deadline = time.monotonic() + 300
            while not self.printed.read():
                assert time.monotonic() < deadline
                time.sleep(0.01)
            os.killpg(self.process.pid, signal.SIGINT)
        while True:
            kind = self.channel.read(1)
            assert kind, self.printed.read()
            data = self.channel.read(int.from_bytes(self.channel.read(4)))
            if kind == b"f":
                name, _, content = data.partition(b"\n")
                formats[name.decode()] = content
            elif kind in b"dv":
                ran.text = formats["text/plain"].decode() if kind == b"v" else ran.text
                ran.results.append(formats)
                formats = {}
            elif kind == b".":
                ran.error, ran.printed = json.loads(data), self.printed.read()
                return ran

    def ok(self, code, **options):
        ran = self.run(code, **options)
        assert ran.error is None, ran
        return ran


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    known = {}

    def start(kind):
        if kind not in known:
            known[kind] = Interpreter(kind, tmp_path_factory.mktemp(kind))
        return known[kind]

    yield start
    for it in known.values():
        os.killpg(it.process.pid, signal.SIGKILL)
        it.process.wait()


@pytest.fixture(params=["ipython", "plain"])
def python(request, started):
    return started(request.param)


@pytest.fixture
def javascript(started):
    return started("javascript")


@pytest.fixture
def bash(started):
    return started("bash")


def test_python_takes_what_jupyter_takes(python):
    first = python.ok("'get_ipython' in globals()")
    assert (first.text, first.printed) == (str(python.kind == "ipython"), "")
    assert os.listdir(python.home) == ["pdb.py"]
    python.ok("import asyncio\nqueue = asyncio.Queue()\nawait queue.put(6)")
    assert python.ok("await queue.get() * 7").text == "42"
    assert python.ok("asyncio.run(asyncio.sleep(0, 'own loop'))").text == "'own loop'"
    assert python.ok("for _ in 1, 2:\n    !echo {a,b}.c >/dev/null; ls").printed == "pdb.py\n" * 2
    assert python.ok("!exit 3\n_exit_code").text == "3"
    assert python.ok("'''\n!ls'''").text == repr("\n!ls")
    assert python.ok("%matplotlib inline").printed == ""
    assert python.ok("\r\n    x = 1\r\n    if x:\r\n        x = 2\r\n    x\r\n  ").text == "2"
    assert python.ok("# note\n\tx = 3\n\tx").text == "3"
    assert python.ok("    x = '''a\nb'''\n    x").text == repr("a\nb")
    assert python.ok("list(range(2000))").text == repr(list(range(2000)))
    assert python.ok("").results == []


@pytest.mark.parametrize(
    "kind, repeat, fail",
    [
        ("ipython", "'é' * {}", "raise Exception({})"),
        ("plain", "'é' * {}", "raise Exception({})"),
        ("javascript", "'é'.repeat({})", "throw new Error({})"),
    ],
)
def test_long_text_is_whole_or_says_what_is_missing(started, kind, repeat, fail):
    run = started(kind).run
    assert run(repeat.format(1_000_000)).text == repr("é" * 1_000_000)
    start, note, end = run(repeat.format(2_000_000)).text.split("\n")
    assert (start[:2], end[-2:], note[-19:]) == ("'é", "é'", "bytes are left out]")
    assert "[134464 bytes are left out]" in run(fail.format(repeat.format(100_000))).error[1]


def test_long_text_makes_room_for_other_formats(started):
    code = "display({'text/plain': 'x' * 2**21, 'text/html': 'y' * 2**21}, raw=True)"
    [result] = started("ipython").ok(code).results
    assert len(result["text/html"]) == 2**21 and b"bytes are left out" in result["text/plain"]


def test_ipython_starts_without_its_terminal_and_still_has_it(tmp_path):
    python = Interpreter("ipython", tmp_path)
    assert python.ok("import sys\n{'jedi', 'prompt_toolkit'} & {*sys.modules}").text == "set()"
    assert python.ok("from IPython import embed\nembed.__doc__ is not None").text == "True"
    python.process.kill()
    python.process.wait()


def test_python_reports_errors_plainly(python):
    python.ok("def divide(x):\n    return 1 / x")
    ran = python.run("y = 0\ndivide(y)")
    name, _, traceback = ran.error
    assert (name, ran.printed, traceback.count("  File ")) == ("ZeroDivisionError", "", 2)
    assert "divide(y)" in traceback and "\x1b" not in traceback
    for code, name in [
        ("1 +", "SyntaxError"),
        ("if 1:\n  a\n b", "IndentationError"),
        ("raise SystemExit(2)", "SystemExit"),
        ("exit()", "SystemExit"),
        ("await __import__('asyncio').sleep(0); 1 / 0", "ZeroDivisionError"),
    ]:
        ran = python.run(code)
        assert (ran.error[0], ran.printed) == (name, "")
    assert python.run("class E(Exception): __str__ = None\nraise E").error
    assert python.ok("y").text == "0"


@pytest.fixture
def preloading(tmp_path, monkeypatch):
    """Starts an interpreter, and returns it once it has imported the module `heavy`."""
    (tmp_path / "heavy.py").write_text("import os\nos.getenv('MODE')\nprint('loaded')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    known = []

    def start(kind="plain", modules=("heavy",)):
        known.append(Interpreter(kind, tmp_path, modules))
        while not known[0].printed.read():
            assert known[0].process.poll() is None
            time.sleep(0.01)
        return known[0]

    yield start
    known[0].process.kill()
    known[0].process.wait()


@pytest.mark.parametrize("kind", ["ipython", "plain"])
def test_a_preloaded_interpreter_is_like_a_new_one(preloading, kind):
    python = preloading(kind)
    (python.home / "heavy.csv").touch()
    assert python.take(keep=["KEY=secret", f"HOME={python.home}"], once=["ONCE=1"])
    assert "<cell 1>" in python.run("heavy").error[2]
    ran = python.ok("import heavy, os, sys\nos.getenv('KEY'), os.getenv('ONCE'), sys.argv")
    assert (ran.text, ran.printed) == ("('secret', None, [''])", "")
    assert python.ok("open('/proc/self/oom_score_adj').read()").text == repr("0\n")


@pytest.mark.parametrize("variables", [{"keep": ["MODE=1"]}, {"once": ["OMP_NUM_THREADS=1"]}])
def test_a_preloaded_interpreter_gives_way_if_a_variable_comes_too_late(preloading, variables):
    assert not preloading().take(**variables)


@pytest.mark.parametrize("path", ["heavy.py", "heavy/__init__.py", "../installed.pth"])
def test_a_preloaded_interpreter_gives_way_if_other_modules_would_be_found(preloading, path):
    python = preloading()
    (python.home / path).parent.mkdir(exist_ok=True)
    (python.home / path).touch()
    assert not python.take()


@pytest.mark.parametrize("code", ["1", "!pip install heavy\nimport heavy", "f(); import heavy"])
def test_a_preloaded_interpreter_gives_way_if_code_comes_before_the_import(preloading, code):
    assert not preloading().take(code=code)


def test_magics_need_ipython(started):
    ipython = started("ipython")
    assert "Wall time" in ipython.ok("%time x = 1").printed
    assert ipython.ok("names = !echo a\n!echo {names[0]}").printed == "a\n"
    assert ipython.ok("%%bash\necho $((6 * 7))").printed == "42\n"
    ipython.ok("%%writefile failing.py\n1 / 0")
    assert ipython.run("%run failing.py").error[0] == "ZeroDivisionError"
    assert b"number of items" in ipython.ok("len?").results[0]["text/plain"]
    assert ipython.run("%absent").error[0] == "UsageError"
    shown = ipython.ok("from IPython.display import *; display(Image(b'png', format='png'))")
    assert shown.pictures == [b"png"]
    assert json.loads(ipython.ok("JSON({'a': 1})").results[0]["application/json"]) == {"a": 1}
    assert "needs IPython" in started("plain").run("%time 1").error[1]


def test_an_interrupted_await_does_not_go_on(python):
    code = "import asyncio; z = 1; go = asyncio.Event(); print('up'); await go.wait(); z = 2"
    assert python.run(code, interrupt=True).error[0] == "KeyboardInterrupt"
    assert python.ok("go.set(); await asyncio.sleep(0.01); z").text == "1"
    assert python.run("print('up')\nwhile 1: pass", interrupt=True).error[0] == "KeyboardInterrupt"


def test_each_show_gives_one_picture_and_none_is_blank(python):
    python.ok("import matplotlib; matplotlib.use('Agg'); import matplotlib.pyplot as plt")
    python.ok("from matplotlib.pyplot import *; rcParams['figure.figsize'] = 1, 1")
    for code, count in [
        ("plot([1]); show(); close()", 1),
        ("for n in 1, 2, 3: plt.plot([0, n]); plt.show()", 3),
        ("plot([1]); show(); clf(); show(); title('late')", 1),
        ("figure(); figure(); plot([1])", 1),
        ("plot([1]); close()", 0),
        ("f, a = subplots(); a.bar([1], [1]); f", 1),
        ("f, a = subplots(); a.text(0, 0, 'a'); f.show(); a.plot([1]); f.show(); show()", 2),
        ("1", 0),
    ]:
        ran = python.ok(code)
        assert (len(ran.pictures), len(set(ran.pictures)), ran.printed) == (count, count, ""), code
    assert len(python.run("plot([1]); 1 / 0").pictures) == 1
    saved = "plot([1, 2]); show(); savefig('saved.png'); bool(imread('saved.png').min() < 1)"
    assert python.ok(saved).text == "True"


def test_tables_are_data(python):
    def data(code):
        return json.loads(python.ok(code).results[0].get(TABLE, "null"), parse_constant=pytest.fail)

    python.ok("import pandas as pd; t = pd.DataFrame({'w': ['b', 'a', 'b'], 'n': [1, 2, 2**60]})")
    assert data("t[t.n > 1]") == {"w": ["a", "b"], "n": [2, 2**60]}
    assert data("display(t.groupby('w').n.count())") == {"w": ["a", "b"], "n": [1, 2]}
    assert data("t.groupby('w').agg({'n': ['min']})") == {"w": ["a", "b"], "n.min": [2, 1]}
    assert data("pd.Series([0.1 + 0.2, None, 1e999])") == {"value": [0.1 + 0.2, None, "inf"]}
    assert data("pd.Series(pd.to_datetime(['2020-01-02', None]), ['x', 'y'], name=0)") == {
        "index": ["x", "y"],
        "0": ["2020-01-02T00:00:00", None],
    }
    assert data("pd.DataFrame([[1, [2]]], columns=['a', 'a'])") == {"a": [1], "a_": [[2]]}
    assert data("pd.Series([1, None], dtype='Int64')") == {"value": [1, None]}
    assert data("pd.DataFrame()") == {} and data("pd.Series(range(100_001))") is None


def test_a_package_is_found_as_soon_as_it_is_installed(tmp_path, monkeypatch):
    # A virtual environment has no folder for the user's packages.
    monkeypatch.setitem(PROGRAMS, "plain", [shutil.which("python3", path=os.defpath), "-c", PYTHON])
    python = Interpreter("plain", tmp_path)
    assert python.run("import fresh").error[0] == "ModuleNotFoundError"
    install = '!d=$(python3 -m site --user-site); mkdir -p "$d"; echo x=7 >"$d/fresh.py"'
    assert python.ok(f"{install}\nimport fresh; fresh.x", keep=[f"PATH={os.defpath}"]).text == "7"
    python.process.kill()


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("plain", "import os; print(*(os.environ.get(it, '') for it in 'AB'))"),
        ("javascript", "console.log(process.env.A, process.env.B ?? '')"),
        ("bash", 'echo "$(printenv A) $(printenv B)"'),
    ],
)
def test_variables_are_kept_or_last_for_one_cell(started, kind, code):
    run = started(kind).ok
    assert run(code, keep=["A=é=\n1"], once=["B=2", "odd.name=3"]).printed == "é=\n1 2\n"
    assert run(code, once=["A="]).printed == " \n"
    assert run(code).printed == "é=\n1 \n"


def test_a_cell_need_not_import_what_every_interpreter_loads(preloading):
    assert preloading("ipython", ["IPython", "heavy"]).take(code="import heavy")


def test_javascript_keeps_its_state_and_awaits(javascript):
    run = javascript.ok
    assert run("const x = await Promise.resolve(6); function f() { return x * 7 }").text is None
    assert run("console.log('a'); f()").text == "42"
    assert run("const x = 1n; class A {}; [x, new A(), NaN]").text == "[ 1n, A {}, NaN ]"
    assert run("new Promise((it) => setTimeout(it, 10, 'late'))").text == "'late'"
    assert run("const fs = require('fs'); fs.readFileSync(0, 'utf8')").text == "''"
    assert run("display(1, 2); null").text == "null"
    (javascript.home / "own.mjs").write_text("export default 1; export const two = 2")
    imports = "import one, {\n two as b } from './own.mjs'\nimport * as all from 'node:path'\n"
    assert run(imports + "export const c = 'import x'; [one, b, all.sep]").text == "[ 1, 2, '/' ]"
    assert run("(await import('./own.mjs')).two + c").text == "'2import x'"


def test_javascript_outlives_errors_and_interrupts(javascript):
    run = javascript.run
    run("let kept = 1")
    name, value, traceback = run("\nawait 1; throw new RangeError('no')").error
    assert (name, value) == ("RangeError", "no") and ":2:" in traceback
    assert "cells.js" not in run("absent").error[2]
    for code, name in [
        ("1 +", "SyntaxError"),
        ("import { absent } from 'fs'", "SyntaxError"),
        ("throw '\\ud800'", "Error"),
        ("throw undefined", "Error"),
        ("Promise.reject(new TypeError())", "TypeError"),
    ]:
        ran = run(code)
        assert (ran.error[0], ran.printed) == (name, "")
    late = "setTimeout(() => { throw Error('late') }); await new Promise((it) => setTimeout(it, 9))"
    assert "late" in javascript.ok(late).printed
    for endless in "while (true);", "await new Promise(() => {})":
        assert run(f"console.log('up'); {endless}", interrupt=True).error[0] == "Interrupted"
        assert run("kept").text == "1"


def test_bash_keeps_its_state(bash):
    bash.ok("mkdir -p p/{a,b}; cd p; declare -A m=([k]=é); f() { echo ${m[k]} *; }; alias g=f")
    assert bash.ok("g; cat; cat <<END\n$0\nEND").printed == "é a b\nbash\n"
    assert bash.ok("").printed == ""
    assert bash.ok("false; (exit 3); echo $? $(exit 4; echo no)").printed == "3\n"


def test_a_bash_cell_ends_and_its_shell_goes_on(bash):
    bash.ok("kept=1")
    for code, status in [
        ("false", "1"),
        ("exit 3; echo no", "3"),
        ("f() { while :; do exit 4; done; echo no; }; f; echo no", "4"),
        ("set -euo pipefail; false || true; (exit 5); echo no", "5"),
        ("set -e; f() { false; echo no; }; f; echo no", "1"),
        ("exit 0; echo no", None),
        ("false; true", None),
        ("set -e; false && true", "1"),
    ]:
        ran = bash.run(code)
        assert (ran.error and ran.error[1], ran.printed) == (status, ""), code
    bash.ok("yes | head -1")
    assert "syntax error" in bash.run("fi").printed
    for endless in "while :; do :; done", "f() { while :; do sleep 0.1; done; }; f":
        ran = bash.run(f"echo up; {endless}; echo no", interrupt=True)
        assert (ran.error[1], ran.printed) == ("130", "")
    assert bash.ok("echo $kept").printed == "1\n"
