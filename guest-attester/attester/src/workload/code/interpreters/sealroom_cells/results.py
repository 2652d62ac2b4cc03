"""Values and exceptions, as the attester takes them."""

from __future__ import annotations

import os
import sys

from . import figures, tables

MAX_RESULT_BYTES = 3 * 2**20 - 4096
MAX_FORMATS = 16
MAX_TEXT_BYTES = 2 * 2**20
MAX_ERROR_BYTES = 64 * 2**10
TEXT = "text/plain"
# IPython may give these in base64.
BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


def added_formats(value: object) -> dict[str, object]:
    """The formats that a figure or a table does not offer by itself."""
    if hasattr(type(value), "savefig"):
        return {"image/png": figures.render(value)}
    columns = tables.columns(value)
    return {} if columns is None else {tables.MEDIA_TYPE: columns}


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def shorten(data: bytes, most: int) -> bytes:
    """Keeps the start and the end, and says what is missing."""
    if len(data) <= most:
        return data
    halves = data[: most // 2], data[-most // 2 :]
    start, end = (it.decode(errors="ignore").encode() for it in halves)
    return b"%s\n[%d bytes are left out]\n%s" % (start, len(data) - len(start) - len(end), end)


def encode_format(media_type: str, content: object) -> bytes:
    if isinstance(content, bytes):
        return content
    if not isinstance(content, str):
        import json

        return json.dumps(content, default=str, separators=(",", ":")).encode()
    if media_type in BINARY:
        import binascii

        return binascii.a2b_base64(content)
    return encode(content)


def encode_formats(formats: dict[str, object]) -> list[tuple[bytes, bytes]]:
    parts = {name: encode(f"{name}\n") + encode_format(name, it) for name, it in formats.items()}
    if TEXT in parts:
        # Long text makes room for the other formats.
        text = parts.pop(TEXT).partition(b"\n")[2]
        room = MAX_RESULT_BYTES - 1024 - sum(map(len, parts.values()))
        most = min(room, MAX_TEXT_BYTES) if room > 0 else MAX_TEXT_BYTES
        parts = {TEXT: encode(f"{TEXT}\n") + shorten(text, max(most, MAX_ERROR_BYTES)), **parts}
    while sum(map(len, parts.values())) > MAX_RESULT_BYTES or len(parts) > MAX_FORMATS:
        largest = max(parts, key=lambda name: len(parts[name]))
        size = len(parts.pop(largest))
        print(f"sealroom: {size} bytes of {largest} are left out", file=sys.stderr)
    return [(b"f", part) for part in parts.values()]


def describe(error: BaseException) -> bytes:
    """The name, the message and the traceback, as JSON."""
    import json
    import traceback

    described = traceback.TracebackException.from_exception(error)
    frames = described.stack
    own = os.path.dirname(__file__)
    first = next((n for n, it in enumerate(frames) if it.filename.startswith("<cell ")), None)
    frames[:] = [] if first is None else [it for it in frames[first:] if own not in it.filename]
    try:
        message = str(error)
    except Exception:
        message = "<str() failed>"
    parts = type(error).__name__, message, "".join(described.format())
    return json.dumps([shorten(encode(part), MAX_ERROR_BYTES).decode() for part in parts]).encode()
