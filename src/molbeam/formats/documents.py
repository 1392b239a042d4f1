"""An input file as a stream of bytes or text, whether it is plain, gzipped or inside a zip archive."""

import codecs
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import webencodings
from isal import igzip, isal_zlib

from molbeam import limits
from molbeam.errors import BadFileError
from molbeam.sources import is_data_file

BLOCK_BYTES = limits.MEBIBYTE
_SIP_BYTES = 16 << 10
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
_UNSUPPORTED = {b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7z", b"Rar!": "RAR"}
_DAMAGE: tuple[Any, ...] = (
    EOFError,
    igzip.BadGzipFile,
    isal_zlib.error,
    zlib.error,
    zipfile.BadZipFile,
    NotImplementedError,
)


class Chunk(NamedTuple):
    """Whole records from one document, and what else a worker needs to read them."""

    data: bytes
    layout: Any = None


class _Sipping:
    """Hands the inflater a little at a time, so that the file's position shows how much it has used."""

    def __init__(self, stored: IO[bytes]) -> None:
        self._stored = stored
        self.read, self.seek = stored.read, stored.seek

    def readinto(self, buffer: memoryview) -> int:
        data = self._stored.read(min(len(buffer), _SIP_BYTES + self._stored.tell() // 32))
        buffer[: len(data)] = data
        return len(data)


@dataclass(frozen=True)
class Document:
    name: str
    stored_size: int
    opener: Callable[[], IO[bytes]]

    @property
    def suffix(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._open_both() as (_, stream):
            yield stream

    @contextmanager
    def _open_both(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """As stored, and inflated."""
        try:
            with self.opener() as stored:
                is_gzip = stored.read(2) == _GZIP
                stored.seek(0)
                yield stored, igzip.open(_Sipping(stored)) if is_gzip else stored  # type: ignore[no-untyped-call]
        except _DAMAGE as error:
            raise BadFileError(f"{self.name} is cut short or damaged ({error}). Fetch or save it again.") from None

    def head(self, size: int = 512) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def check_inflation(self, inflated: int, stored: int | None = None) -> None:
        most = limits.INFLATION_RATIO * (self.stored_size if stored is None else stored)
        if inflated > max(limits.INFLATION_ALLOWANCE_BYTES, most):
            raise BadFileError(
                f"{self.name} inflates to more than {limits.INFLATION_RATIO} times its size, which is the limit. "
                "If it really is data, unpack it first."
            )

    def blocks(self) -> Iterator[bytes]:
        """What inflates suspiciously is held back, so that a bomb is refused before any time goes into reading it."""
        held: list[bytes] = []
        inflated = 0
        with self._open_both() as (stored, stream):
            while block := stream.read(BLOCK_BYTES):
                inflated, used = inflated + len(block), min(stored.tell(), self.stored_size)
                self.check_inflation(inflated, used)
                held.append(block)
                if inflated <= limits.INFLATION_RATIO * used:
                    yield from held
                    held.clear()
        yield from held

    def text_blocks(self, encoding: str) -> Iterator[bytes]:
        """UTF-8 with `\\n` line ends and a final one. Bytes that the encoding does not define pass through."""
        unmarked = webencodings.Encoding(encoding, codecs.lookup(encoding))
        newlines, unfinished = io.IncrementalNewlineDecoder(None, translate=True), 0
        try:
            for text in webencodings.iter_decode(self.blocks(), unmarked, "surrogateescape")[0]:
                block = newlines.decode(text).encode(errors="surrogateescape")
                # No block is much longer than the limit, so only a line that spans blocks can pass it.
                first_end = block.find(b"\n")
                if unfinished + (len(block) if first_end < 0 else first_end) > limits.LINE_BYTES:
                    raise BadFileError(f"{self.name} has a line over the limit of 1 MiB. Is it a text file?")
                unfinished = unfinished + len(block) if first_end < 0 else len(block) - block.rfind(b"\n") - 1
                yield block
        except UnicodeError as error:
            raise BadFileError(f"{self.name} is cut short, or not in the encoding it claims ({error}).") from None
        if newlines.decode("", final=True) or unfinished:
            yield b"\n"

    def check_start(self) -> None:
        """Refuses what is plainly not data."""
        head = self.head()
        start = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
        if not start and len(head) < 512:
            raise BadFileError(f"{self.name} is empty. Fetch it again, or leave it out.")
        if start.startswith((b"<!doctype html", b"<html", b"<head", b"<body", b"<?xml")):
            raise BadFileError(f"{self.name} is a web page, probably a server's error message. Fetch it again.")
        if packer := next((name for magic, name in _UNSUPPORTED.items() if head.startswith(magic)), None):
            raise BadFileError(f"{self.name} is packed with {packer}. Unpack it, or use gzip or zip.")
        if head.startswith((_GZIP, _ZIP)) or head[257:262] == b"ustar":
            raise BadFileError(f"{self.name} is an archive inside an archive, or a tar file. Unpack it first.")


def as_text(value: bytes) -> str:
    """Undefined bytes stay visible as escapes; `--encoding` names what they mean."""
    return value.decode(errors="backslashreplace")


def documents(name: str, path: Path, suffixes: Sequence[str]) -> Iterator[Document]:
    """The file itself, or each data file inside it if it is a zip archive."""
    with path.open("rb") as file:
        is_zip = file.read(4) == _ZIP
    whole = Document(name, path.stat().st_size, lambda: path.open("rb"))
    for document in _members(whole, suffixes) if is_zip else [whole]:
        document.check_start()
        yield document


def _members(whole: Document, suffixes: Sequence[str]) -> Iterator[Document]:
    with whole.open() as stream, zipfile.ZipFile(stream) as archive:
        if "[Content_Types].xml" in archive.namelist():
            raise BadFileError(f"{whole.name} is an Excel workbook or other Office file. Save it as CSV.")
        members = [member for member in archive.infolist() if is_data_file(member.filename, suffixes)]
        if not members:
            raise BadFileError(f"{whole.name} holds no {', '.join(suffixes)} file.")
        if any(member.flag_bits & 1 for member in members):
            raise BadFileError(f"{whole.name} is protected by a password. Unpack it first.")
        whole.check_inflation(sum(member.file_size for member in members))
        for member in sorted(members, key=lambda member: member.filename):
            yield Document(f"{whole.name}/{member.filename}", member.compress_size, partial(archive.open, member))


def verify(name: str, path: Path, suffixes: Sequence[str]) -> None:
    """Raises `BadFileError` for an empty file, an error page, or an archive that is cut short."""
    for document in documents(name, path, suffixes):
        if document.head(4) == b"PAR1":
            with document.open() as stream:
                stream.seek(-4, io.SEEK_END)
                if stream.read() != b"PAR1":
                    raise BadFileError(f"{document.name} is cut short. Fetch or save it again.")
        else:
            for _ in document.blocks():
                pass
