import asyncio
import json
import os
import socket
from pathlib import Path

import pytest
from conftest import PROGRAMS, STATE, cli

import sealroom
from sealroom import AsyncJob, Job, verify, verify_receipt
from sealroom.peer import AsyncEndpoint, Endpoint, SimulatedChip

IMAGE = PROGRAMS / "images/example-job"
TURIN = Path(__file__).parents[4] / "shared/evidence/reports/turin-v5-aci"
HOSPITAL, LABORATORY, CHANGED = "aa" * 48, "bb" * 48, "cc" * 48


@pytest.fixture(scope="module")
def workload():
    cli("workload", "create", "summary", "--image", IMAGE, "--locked")
    return "summary"


@pytest.fixture
def given(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("n\n1\n3\n")
    return tmp_path / "in"


def job_keys():
    return {path.stem for path in STATE.glob("jobs/*.key")}


def test_a_run_fetches_and_then_removes_its_job(workload, given, tmp_path):
    before, log = job_keys(), []
    result = Job.run(workload, given, tmp_path / "out", on_log=log.append)
    assert (result.exit_status, "".join(log)) == (0, "Summarised 1 CSV files.\n")
    assert json.loads(result.outputs[0].read_text())["a.csv"]["rows"] == 2
    with pytest.raises(ValueError, match="is not empty"):
        Job.run(workload, given, tmp_path / "out")
    assert job_keys() == before


def test_a_run_that_fails_keeps_its_job(workload, given, tmp_path):
    def fail(_):
        raise KeyError

    before = job_keys()
    with pytest.raises(KeyError) as failed:
        asyncio.run(AsyncJob.run(workload, given, tmp_path / "out", on_log=fail))
    [kept] = job_keys() - before
    assert f"Job.connect({kept!r})" in failed.value.__notes__[0]
    job = Job.connect(kept)
    assert job.wait().exit_status == 0
    job.remove()


def test_a_job_and_its_receipt(workload, given, tmp_path):
    out = tmp_path / "out"
    job = Job.submit(workload, given)
    assert asyncio.run(AsyncJob.connect(job.job_id).wait()).exit_status == 0
    assert job.status().state == "finished" and isinstance(job.logs(), str)
    result = job.fetch(out)
    assert result.simulated and result.outputs == [out / "summary.json"]
    job.remove()
    with pytest.raises(sealroom.NotFoundException):
        job.status()

    files = {"trust": STATE / "trust.pem", "input": given, "output": out}
    digest = cli("image", "measure", IMAGE, "--platform", "simulated").strip()
    verdict = verify_receipt(result.receipt, measurement=digest, **files)
    assert verdict.simulated and list(verdict.claims["inputs"]) == ["a.csv"]
    assert not verify_receipt(result.receipt, measurement=digest, check=False)
    for anything in ({}, {"measurement": "skip"}):
        with pytest.raises(ValueError, match="any code can sign"):
            verify_receipt(result.receipt, **anything)
    skipped = verify_receipt(result.receipt, measurement="skip", **files)
    assert [it.outcome for it in skipped.checks if it.name == "locked"] == ["passed"]
    for nothing in ([], None):
        with pytest.raises(ValueError, match="measurement is empty"):
            verify_receipt(result.receipt, measurement=nothing, **files)
    (given / "a.csv").write_text("n\n1\n4\n")
    with pytest.raises(sealroom.AttestationException, match="a.csv"):
        verify_receipt(result.receipt, **files)


@pytest.mark.skipif(not TURIN.is_dir() and "CI" not in os.environ, reason="no real evidence")
def test_a_real_report(tmp_path):
    facts, report = (
        json.loads((TURIN / "case.json").read_text()),
        (TURIN / "report.bin").read_bytes(),
    )
    expected = {key: facts[key] for key in ("measurement", "host_data", "report_data")}
    given = {"certs": [TURIN / "vcek.der"], "offline": True, "at": "2026-10-01"}
    unlisted = verify(report, check=False, **expected, **given)
    assert unlisted.genuine and [it.name for it in unlisted.failed_checks] == ["crl"]
    given["policy"] = tmp_path / "policy.toml"
    given["policy"].write_text('version = 1\n[platform]\ncrl = "if-supplied"\n')
    verdict = verify(report, **expected, **given)
    assert verdict and not verdict.simulated and verdict.claims["product"] == "Turin"
    with pytest.raises(sealroom.RefusedException) as refused:
        verify(TURIN / "report.bin", **given)
    assert {it.name for it in refused.value.failed_checks} == expected.keys()
    changed = report[:0x50] + bytes([report[0x50] ^ 1]) + report[0x51:]
    assert verify(changed, check=False, **expected, **given).genuine is False
    with pytest.raises(ValueError, match="expected a CRL"):
        verify(report, crls=[TURIN / "vcek.der"], **given)
    with pytest.raises(ValueError, match="report"):
        verify(b"no report", **given)


def endpoint(kind, chip, runs, accepts):
    return kind(
        simulate=chip.running(runs),
        host_data="skip",
        **({"measurement": accepts} if accepts else {}),
    )


def test_peers_talk_while_an_unauthenticated_client_stalls():
    chip = SimulatedChip()
    hospital = endpoint(Endpoint, SimulatedChip(chip.keys), HOSPITAL, LABORATORY)
    with (
        endpoint(Endpoint, chip, LABORATORY, HOSPITAL).listen("127.0.0.1") as listener,
        socket.create_connection(("127.0.0.1", listener.port)),
    ):
        with hospital.connect("127.0.0.1", listener.port) as near:
            far = listener.accept()
            assert (near.peer.measurement, far.peer.measurement, far.peer.simulated) == (
                LABORATORY,
                HOSPITAL,
                True,
            )
            with pytest.raises(TimeoutError):
                far.recv(timeout=0.1)
            near.send("sample 17")
        assert (far.recv(), far.recv()) == (b"sample 17", b"")

        with pytest.raises(KeyError), hospital.connect("127.0.0.1", listener.port):
            raise KeyError
        with pytest.raises(sealroom.UnavailableException):
            listener.accept().recv()


def test_peers_are_refused(caplog):
    async def main():
        chip = SimulatedChip()
        async with await endpoint(AsyncEndpoint, chip, LABORATORY, HOSPITAL).listen(
            "127.0.0.1"
        ) as listener:

            async def failed_checks(chip, accepts, sandbox_id=None):
                with pytest.raises(sealroom.AttestationException) as refused:
                    await endpoint(AsyncEndpoint, chip, HOSPITAL, accepts).connect(
                        "127.0.0.1", listener.port, sandbox_id
                    )
                return [it.name for it in refused.value.failed_checks]

            assert (
                await failed_checks(chip, CHANGED)
                == await failed_checks(chip, [])
                == ["measurement"]
            )
            assert await failed_checks(chip, LABORATORY, "0" * 32) == ["sandbox_id"]
            assert "chain" in await failed_checks(SimulatedChip(), LABORATORY)
            with pytest.raises(sealroom.AuthenticationException, match="measurement"):
                await endpoint(AsyncEndpoint, chip, CHANGED, LABORATORY).connect(
                    "127.0.0.1", listener.port
                )
            while CHANGED not in caplog.text:
                with pytest.raises(TimeoutError):
                    await listener.accept(timeout=0.1)

    asyncio.run(main())
