"""Zip files, whose members are unpacked only within the limits."""

import io
import struct
import zipfile
import zlib
from compression import zstd
from pathlib import Path
from typing import Any, Self

from evalplan.errors import InputError
from evalplan.tables import documents, limits

_LOCAL_HEADER = struct.Struct("<26xHH")  # Ends in the lengths of the name and the extra field.


class Archive:
    """A zip file. If several members have one name, the last is read."""

    def __init__(self, path: Path, limit: int = limits.ARCHIVE_BYTES) -> None:
        documents.check_size(path, limit)
        self.path = path
        try:
            self._zip = zipfile.ZipFile(path)
        except zipfile.BadZipFile, NotImplementedError, ValueError, OSError:
            raise InputError(f"{path}: damaged, truncated or not a {path.suffix} file.") from None
        self.names = set(self._zip.namelist())
        size = sum(member.file_size for member in self._zip.infolist())
        limit = min(limit, max(limits.EXPANSION * path.stat().st_size, limits.ALWAYS_UNPACKED))
        if size > limit:
            self._zip.close()
            raise InputError(f"{path}: unpacks to {size:,} bytes, past its limit of {limit:,}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._zip.close()

    def read_json(self, name: str) -> Any:
        member, location = self._zip.getinfo(name), f"{self.path}, {name}"
        limits.check_limit(location, member.file_size, limits.DOCUMENT_BYTES, "bytes when unpacked")
        try:
            content = self._unpack(member)
        except (
            zipfile.BadZipFile,
            zlib.error,
            zstd.ZstdError,
            struct.error,
            EOFError,
            OSError,
            RuntimeError,
        ) as error:
            raise InputError(f"{location}: damaged: {error}.") from None
        return documents.parse_json(content, location)

    def _unpack(self, member: zipfile.ZipInfo) -> bytes:
        """Return at most the declared size of `member`, whatever its data expand to."""
        if member.compress_type != zipfile.ZIP_ZSTANDARD:
            with self._zip.open(member) as file:
                return file.read(member.file_size)
        # zipfile stops after one Zstandard frame, and Inspect splits a large member into several.
        with self.path.open("rb") as file:
            file.seek(member.header_offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
            packed = file.read(min(member.compress_size, limits.DOCUMENT_BYTES))
        with zstd.ZstdFile(io.BytesIO(packed)) as frames:
            content = frames.read(member.file_size)
        if zlib.crc32(content) != member.CRC:
            raise zipfile.BadZipFile("its checksum is wrong")
        return content
