"""What is known of a sandbox."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from ._records import load
from .errors import Check


@dataclass(frozen=True)
class Attestation:
    """The verifier's appraisal. This client made its own, under the same policy, to connect."""

    simulated: bool
    """Simulated evidence gives no confidentiality."""
    measurement: str
    """The launch digest, in hex."""
    attested_at: datetime
    checks: list[Check]

    @classmethod
    def _load(cls, it: dict[str, Any]) -> Self:
        checks = [load(Check, check) for check in it["checks"]]
        return load(cls, it, attested_at=datetime.fromisoformat(it["attested_at"]), checks=checks)


@dataclass(frozen=True)
class SandboxInfo:
    """What the verifier knows."""

    sandbox_id: str
    workload: str
    state: Literal["waiting", "running", "silent", "killed", "expired", "cut_off", "unknown"]
    simulated: bool
    metadata: dict[str, str]
    data_labels: list[str]
    workspace: str | None
    started_at: datetime
    end_at: datetime | None

    @classmethod
    def _load(cls, it: dict[str, Any]) -> Self:
        return load(
            cls,
            it,
            sandbox_id=it["id"],
            metadata=it["labels"],
            started_at=datetime.fromisoformat(it["enrolled_at"]),
            end_at=it["ends_at"] and datetime.fromisoformat(it["ends_at"]),
        )


@dataclass(frozen=True)
class Unsaved:
    """What had changed in a workspace since it was last saved."""

    workspace: str
    version: int
    """The last saved version."""
    count: int | None
    """How many files and folders had changed. None if the sandbox did not say."""
    paths: list[str]
    """The paths of the first 10 changes."""
    problem: str | None
    """Why the latest automatic checkpoint had failed."""


@dataclass(frozen=True)
class Metrics:
    """The workload's resource usage, as the guest reports it."""

    cpu_millis: int
    memory_bytes: int
    memory_limit_bytes: int
    workspace_bytes: int
    workspace_limit_bytes: int
    processes: int


@dataclass(frozen=True)
class Identity:
    """A sandbox's names, and its Verifiable Credential."""

    spiffe_id: str
    did_key: str
    did_wba: str
    credential_jwt: str
    expires_at: datetime
    simulated: bool
