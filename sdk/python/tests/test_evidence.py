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

TURIN = Path(__file__).parents[4] / "shared/evidence/reports/turin-v5-aci"
HOSPITAL, LABORATORY, CHANGED = "aa" * 48, "bb" * 48, "cc" * 48


def test_a_job_and_its_receipt(tmp_path):
    image, given, out = PROGRAMS / "images/example-job", tmp_path / "in", tmp_path / "out"
    cli("workload", "create", "summary", "--image", image, "--locked")
    given.mkdir()
    (given / "a.csv").write_text("n\n1\n3\n")
    job = Job.submit("summary", given)
    assert asyncio.run(AsyncJob.connect(job.job_id).wait()).exit_status == 0
    assert job.status().state == "finished" and isinstance(job.logs(), str)
    result = job.fetch(out)
    assert result.simulated and result.outputs == [out / "summary.json"]
    job.remove()
    with pytest.raises(sealroom.NotFoundException):
        job.status()

    files = {"trust": STATE / "trust.pem", "input": given, "output": out}
    digest = cli("image", "measure", image, "--platform", "simulated").strip()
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
def test_a_real_report():
    facts, report = (
        json.loads((TURIN / "case.json").read_text()),
        (TURIN / "report.bin").read_bytes(),
    )
    expected = {key: facts[key] for key in ("measurement", "host_data", "report_data")}
    given = {"certs": [TURIN / "vcek.der"], "offline": True, "at": "2026-10-01"}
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


def test_peers_talk_while_a_stranger_stalls():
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
