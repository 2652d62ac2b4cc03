"""Building dataclasses from the Rust client's records."""

from collections.abc import Mapping
from dataclasses import fields
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Record = TypeVar("Record", bound="DataclassInstance")
LocalPath = str | PathLike[str]


def load(kind: type[Record], record: Mapping[str, Any], **changed: Any) -> Record:
    """Builds `kind` from the members of `record` that it has fields for."""
    values = {**record, **changed}
    return kind(**{it.name: values[it.name] for it in fields(kind) if it.name in values})


def as_text(path: LocalPath | None) -> str | None:
    return None if path is None else fspath(path)


def as_bytes(data: str | bytes | bytearray | memoryview) -> bytes:
    return (
        data.encode()
        if isinstance(data, str)
        else data
        if isinstance(data, bytes)
        else bytes(memoryview(data))
    )
