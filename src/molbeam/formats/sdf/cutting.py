"""Cutting an SDF stream into pieces of whole records, without looking inside them."""

from collections.abc import Iterator

from molbeam import limits
from molbeam.errors import BadFileError
from molbeam.formats.documents import Chunk, Document

SUFFIXES = (".sdf", ".sd", ".mol")
CHUNK_BYTES = 24 * limits.MEBIBYTE  # under 32 MiB, above which malloc gives each chunk fresh pages
_DELIMITER = b"\n$$$$"


def end_of_last_record(text: bytes) -> int:
    """Just past the last whole delimiter line, or 0."""
    start = text.rfind(_DELIMITER, 0, text.rfind(b"\n"))
    return 0 if start < 0 else text.index(b"\n", start + 1) + 1


def cut(document: Document, encoding: str, chunk_bytes: int = CHUNK_BYTES) -> Iterator[Chunk]:
    blocks: list[bytes] = []
    size, record_size, tail = 0, 0, b""
    for block in document.text_blocks(encoding):
        if _DELIMITER in tail + block[: len(_DELIMITER)]:
            record_size = 0
        first, tail = block.find(_DELIMITER), block[-len(_DELIMITER) :]
        if record_size + (len(block) if first < 0 else first) > limits.RECORD_BYTES:
            raise BadFileError(
                f"{document.name} has a record over the limit of 16 MiB. Each record must end with a $$$$ line."
            )
        record_size = record_size + len(block) if first < 0 else len(block) - block.rfind(_DELIMITER)
        size += len(block)
        if size >= chunk_bytes and (end := end_of_last_record(block)):
            yield Chunk(b"".join([*blocks, block[:end]]))
            blocks, size = [block[end:]], len(block) - end
        else:
            blocks.append(block)
    if size:
        yield Chunk(b"".join(blocks))


def pieces(data: bytes, size: int = 2 * limits.MEBIBYTE) -> Iterator[bytes]:
    """A chunk in parts small enough for the processor's cache."""
    start = 0
    while start < len(data):
        delimiter = data.find(_DELIMITER, start + size)
        end = len(data) if delimiter < 0 else data.index(b"\n", delimiter + 1) + 1
        yield data[start:end]
        start = end
