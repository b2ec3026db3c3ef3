"""gzip, bzip2, xz and zstd. An input is recognized by its magic number, an output by its suffix."""

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import IO, Any, NamedTuple

from mmtk.errors import MmtkError


class Compression(NamedTuple):
    name: str
    suffix: str
    magic_number: bytes  # a regular expression
    module_name: str
    error_name: str  # the module's exception for corrupt data, if that is no OSError


_ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_COMPRESSIONS = (
    Compression("gzip", ".gz", rb"\x1f\x8b\x08", "gzip", "BadGzipFile"),
    Compression("bzip2", ".bz2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "bz2", ""),
    Compression("xz", ".xz", rb"\xfd7zXZ\x00", "lzma", "LZMAError"),
    Compression("zstd", ".zst", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _ZSTD_MODULE, "ZstdError"),
)


def find_compression(first_bytes: bytes) -> Compression | None:
    return next((entry for entry in _COMPRESSIONS if re.match(entry.magic_number, first_bytes)), None)


def read_decompressed(stream: IO[bytes], compression: Compression, name: str, block_size: int) -> Iterator[bytes]:
    import zlib

    module = import_module(compression.module_name)
    try:
        with module.open(stream) as decompressed:
            while block := decompressed.read(block_size):
                yield block
    except (OSError, EOFError, zlib.error, getattr(module, compression.error_name, OSError)) as error:
        raise MmtkError(f"{name}: truncated or corrupt {compression.name} file ({error}); recreate it") from error


def open_compressor(file: IO[bytes], suffix: str) -> AbstractContextManager[Any]:
    """Returns a writer that compresses into `file` in the format of `suffix`, or `file` for any other suffix."""
    compression = next((entry for entry in _COMPRESSIONS if entry.suffix == suffix.lower()), None)
    if compression is None:
        return nullcontext(file)
    module = import_module(compression.module_name)
    if compression.name == "gzip":  # without a name or a time in the header, equal text gives equal bytes
        return module.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
    writer = module.open(file, "wb")
    writer.write(b"")  # without a write, zstd produces no frame, and an empty file is not valid
    return writer
