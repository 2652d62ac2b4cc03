"""Verifying saved reports and job receipts, as `sealroom verify` and `receipt verify` do."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any, TypedDict, Unpack

from . import _native
from ._launch import with_defaults
from ._records import LocalPath, as_text, load
from ._waiting import BLOCKING, run
from .errors import AttestationException, Check, InvalidArgumentException

MAX_FILE_BYTES = 32 << 20

File = LocalPath | bytes
"""A path, or the content itself."""


class GuestExpectations(TypedDict, total=False):
    """What a guest must be. A digest is hex, bytes or "skip"."""

    measurement: str | bytes | Sequence[str | bytes]
    """The launch digest, or several."""
    host_data: str | bytes
    policy: File
    """An appraisal policy, whose keys the other arguments replace."""


class Expectations(GuestExpectations, total=False):
    """`GuestExpectations`, and the files that a report is checked with."""

    certs: Sequence[File]
    """A VCEK, a VLEK, intermediates or a certificate table."""
    crls: Sequence[File]


@dataclass(frozen=True)
class Verdict:
    """The result of a verification. It is truthy only if the evidence is accepted."""

    accepted: bool
    genuine: bool | None
    """None if a certificate is missing."""
    simulated: bool
    checks: list[Check]
    claims: dict[str, Any] = field(default_factory=dict)
    """What a report or a receipt says. Believe it only if it is accepted."""
    warnings: list[str] = field(default_factory=list)
    evidence_kind: str = field(kw_only=True)
    """`amd`, `simulated` or `bring-up`. `simulated` is true for the last two."""

    @property
    def failed_checks(self) -> list[Check]:
        return [it for it in self.checks if it.outcome not in ("passed", "skipped")]

    def __bool__(self) -> bool:
        return self.accepted


class RefusedException(AttestationException):
    """A report or a receipt was not accepted. `verdict` has all that was found."""

    def __init__(self, verdict: Verdict) -> None:
        lines = (
            f"\n  {it.name}: expected {it.expected!r}, found {it.actual!r}"
            for it in verdict.failed_checks
        )
        super().__init__(
            f"the {'simulated ' * verdict.simulated}evidence is refused:{''.join(lines)}",
            verdict.failed_checks,
        )
        self.verdict = verdict

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.verdict,)


def _content(file: File) -> bytes:
    if isinstance(file, bytes | bytearray):
        return bytes(file)
    try:
        with open(os.fspath(file), "rb") as opened:
            content = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidArgumentException(str(error)) from error
    if len(content) > MAX_FILE_BYTES:
        raise InvalidArgumentException(f"{file}: larger than the limit of {MAX_FILE_BYTES} bytes")
    return content


def _hex(value: str | bytes | None) -> str | None:
    return value.hex() if isinstance(value, bytes) else value


def _several(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | bytes | os.PathLike) else list(value)


def _expected(
    given: Mapping[str, object],
    report_data: str | bytes | None = None,
    trust: File | None = None,
    at: datetime | str | None = None,
) -> SimpleNamespace:
    # An empty list of allowed digests must not be read as "no requirement".
    for name in ("measurement", "host_data", "policy"):
        if name in given and not given[name]:
            raise InvalidArgumentException(f"{name} is empty")
    it = with_defaults(
        {"measurement": [], "host_data": None, "policy": None, "certs": [], "crls": []}, given
    )
    return SimpleNamespace(
        measurement=[_hex(digest) for digest in _several(it.measurement)],
        host_data=_hex(it.host_data),
        report_data=_hex(report_data),
        policy=None if it.policy is None else _content(it.policy),
        trust=None if trust is None else _content(trust),
        certs=[_content(file) for file in _several(it.certs)],
        crls=[_content(file) for file in _several(it.crls)],
        at=at.astimezone(UTC).isoformat(timespec="seconds") if isinstance(at, datetime) else at,
    )


def _verdict(call: _native.Call, check: bool) -> Verdict:
    it = run(BLOCKING.finish(call))
    claims = it.get("claims") or it.get("statement") or {}
    verdict = load(Verdict, it, checks=[load(Check, each) for each in it["checks"]], claims=claims)
    if check and not verdict:
        raise RefusedException(verdict)
    return verdict


def verify(
    report: File,
    *,
    report_data: str | bytes | None = None,
    trust: File | None = None,
    at: datetime | str | None = None,
    offline: bool = False,
    check: bool = True,
    **expectations: Unpack[Expectations],
) -> Verdict:
    """Verifies an SEV-SNP report. A refusal raises `RefusedException`, unless `check` is False.

    A simulated root in `trust` takes the place of AMD's. Unless `offline`, a missing certificate
    is fetched from AMD's key service, or from SEALROOM_KDS_URL.
    """
    expected = _expected(expectations, report_data, trust, at)
    mirror = os.environ.get("SEALROOM_KDS_URL") or None
    return _verdict(_native.verify(_content(report), expected, offline, mirror), check)


def verify_receipt(
    receipt: File,
    *,
    trust: File | None = None,
    input: LocalPath | None = None,
    output: LocalPath | None = None,
    allow_unlocked: bool = False,
    allow_failure: bool = False,
    at: datetime | str | None = None,
    check: bool = True,
    **expectations: Unpack[Expectations],
) -> Verdict:
    """Checks a job's receipt offline, and that `input` and `output` hold exactly its files.

    Any code can sign a receipt, so it needs `measurement`, or the owner's `trust`.
    The workload must be locked and the exit status 0, unless that is waived.
    """
    expected = _expected(expectations, None, trust, at)
    call = _native.verify_receipt(
        _content(receipt), expected, as_text(input), as_text(output), allow_unlocked, allow_failure
    )
    return _verdict(call, check)
