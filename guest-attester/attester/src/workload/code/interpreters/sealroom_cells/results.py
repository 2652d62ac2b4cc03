"""Values and exceptions, as the attester takes them."""

from __future__ import annotations

import os
import sys

from . import figures, tables

MAX_RESULT_BYTES = 3 * 2**20 - 4096
MAX_FORMATS = 16
MAX_TEXT_BYTES = 2 * 2**20
MAX_ERROR_BYTES = 64 * 2**10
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


def shorten(text: str, most: int) -> bytes:
    """Keeps the start and the end, and says what is missing."""
    data = encode(text)
    if len(data) <= most:
        return data
    start, end = (it.decode(errors="ignore").encode() for it in (data[: most // 2], data[-most // 2 :]))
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
    return shorten(content, MAX_TEXT_BYTES) if media_type == "text/plain" else encode(content)


def encode_formats(formats: dict[str, object]) -> list[tuple[bytes, bytes]]:
    parts = {name: encode(f"{name}\n") + encode_format(name, it) for name, it in formats.items()}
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
    return json.dumps([shorten(part, MAX_ERROR_BYTES).decode() for part in parts]).encode()
