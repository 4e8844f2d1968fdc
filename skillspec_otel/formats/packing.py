"""Gets the plain bytes of a file that is packed, or is text in another Unicode encoding than UTF-8."""

import io
import json
import zlib
from typing import IO

from skillspec_otel.formats.chunks import ZSTD_MAGIC, framing_of
from skillspec_otel.model.errors import InputError
from skillspec_otel.system.files import read_start
from skillspec_otel.system.scratch import Scratch

GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 2**16
# Spans pack about 20 to 1. Past both limits, a file is a bomb.
_MAX_RATIO = 400
_ALWAYS_UNPACKED_BYTES = 128 * 2**20


def unpacked(name: str, path: str, scratch: Scratch) -> tuple[str, bool]:
    """The path itself or, if the file is packed, that of a plain copy; and whether the end of the file was there."""
    if not read_start(path, len(ZSTD_MAGIC)).startswith((GZIP_MAGIC, ZSTD_MAGIC)):
        return path, True
    with open(path, "rb") as packed, scratch.new_file() as plain:
        return plain.name, unpack(name, packed, plain)


def as_utf8(path: str, scratch: Scratch) -> str:
    """The path itself or, if the file is text with a byte-order mark or in another encoding, that of a plain copy."""
    start = read_start(path, 4)
    if framing_of(path) != "json" or not start.strip(b"\0") or (encoding := json.detect_encoding(start)) == "utf-8":
        return path
    import shutil  # slow to import

    with open(path, encoding=encoding, errors="replace", newline="") as text, scratch.new_file() as copy:
        with io.TextIOWrapper(copy, encoding="utf-8", newline="") as utf8:
            shutil.copyfileobj(text, utf8)
        return copy.name


def unpack(name: str, packed: IO[bytes], plain: IO[bytes], most_bytes: int | None = None) -> bool:
    """Unpack gzip or zstd. Returns whether the end was there."""
    import gzip
    from compression import zstd

    is_gzip = packed.read(2) == GZIP_MAGIC
    packed.seek(0)
    try:
        with gzip.GzipFile(fileobj=packed) if is_gzip else zstd.ZstdFile(packed) as stream:
            while block := stream.read1(_BLOCK_BYTES):
                plain.write(block)
                if plain.tell() > (most_bytes or max(_ALWAYS_UNPACKED_BYTES, _MAX_RATIO * packed.tell())):
                    problem = "it unpacks to far more than spans do, so it looks like a compression bomb"
                    raise InputError(name, problem, "If you trust it, unpack it yourself and import the result")
    except EOFError:
        return False
    except (zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
        if plain.tell():  # what came before the fault is still of use
            return False
        raise InputError(name, f"it cannot be unpacked ({error})", "Fetch it again") from None
    return True
