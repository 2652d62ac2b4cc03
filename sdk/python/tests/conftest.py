"""`make test` runs these against the installed wheel, with a stack in SEALROOM_CONFIG."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from sealroom import Sandbox

PROGRAMS = Path(os.environ["SEALROOM_PROGRAMS"])
STATE = Path(os.environ["SEALROOM_CONFIG"]).parent


def cli(*arguments, stdin=""):
    command = [PROGRAMS / "sealroom", *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def eventually(probe):
    deadline = time.monotonic() + 600
    while not (found := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def running(sandbox, text):
    return [it for it in sandbox.commands.list() if text in it.cmd and it.exit_code is None]


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox.create(workload="work", metadata={"for": "tests"}, envs={"A": "a"}) as made:
        yield made
    assert made.get_info().state == "killed"
