"""CSV text as blocks of whole rows, in which a stray quote cannot swallow the rows after it."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from molbeam import limits

# Each takes a row's place, and having one cell, is rejected there with its reason.
BROKEN_ROW, TOTALS_ROW = b"?quote", b"?totals"
STAND_INS = {BROKEN_ROW.decode(): "ragged row: a quote is never closed", TOTALS_ROW.decode(): "a row of totals"}
LINES_IN_A_ROW = 1000


def _row_patterns(delimiter: str) -> tuple[str, re.Pattern[bytes], re.Pattern[bytes]]:
    """For a line that closes its quotes; for a whole row with only well-formed quotes; for the start of one."""
    gap = re.escape(delimiter) if delimiter != "\t" else r"\t"
    quoted = '"(?:[^"]|"")*"'
    lenient = f'(?:{quoted}(?:[^"{gap}][^{gap}]*)?|[^"{gap}][^{gap}]*|)'
    strict = f'(?:"(?:[^"]++|"")*+"|[^"{gap}\\n]*+)'
    return (
        f"^{lenient}(?:{gap}{lenient})*$",
        re.compile(f"{strict}(?:{gap}{strict})*+".encode()),
        re.compile(f'(?:{strict}{gap})*+"(?:[^"]++|"")*+'.encode()),
    )


def whole_rows(blocks: Iterable[bytes], delimiter: str, columns: int) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        text = rest + block
        end = text.rfind(b"\n") + 1
        rows, held = _mend(text[:end], delimiter, columns, final=False)
        rest = held + text[end:]
        yield rows
    yield _mend(rest, delimiter, columns, final=True)[0]


def _mend(text: bytes, delimiter: str, columns: int, final: bool) -> tuple[bytes, bytes]:
    """Rows that PyArrow cannot misjudge, and the lines of a last one that may go on in the next block."""
    if b'"' not in text:
        return text, b""
    closed, whole, unfinished = _row_patterns(delimiter)
    lines = text.split(b"\n")
    is_closed = pc.match_substring_regex(pa.array(lines, pa.binary()), closed).to_numpy(zero_copy_only=False)
    done = 0
    for first in np.flatnonzero(~is_closed).tolist():
        if first < done:
            continue
        row, last, most = lines[first], first, min(first + LINES_IN_A_ROW, len(lines) - 2)
        while last < most and len(row) <= limits.LINE_BYTES and (b'"' not in lines[last] or unfinished.fullmatch(row)):
            last += 1
            row += b"\n" + lines[last]
        if whole.fullmatch(row) and re.sub(rb'"[^"]*"', b"", row).count(delimiter.encode()) == columns - 1:
            done = last + 1
        elif not final and last == len(lines) - 2 and len(row) <= limits.LINE_BYTES and unfinished.fullmatch(row):
            return b"\n".join([*lines[:first], b""]), b"\n".join(lines[first:])
        else:
            lines[first] = BROKEN_ROW
    return b"\n".join(lines), b""


def without_totals(text: bytes, delimiter: str) -> bytes:
    """A spreadsheet's last row may sum the others, and would pass for one enormous record."""
    start = text.rfind(b"\n", 0, len(text.rstrip(b"\n"))) + 1
    first_cell = text[start:].lstrip(delimiter.encode()).split(delimiter.encode())[0].strip(b'": ').lower()
    is_totals = first_cell in (b"total", b"totals", b"grand total", b"sum") and text.count(b'"', start) % 2 == 0
    return text[:start] + TOTALS_ROW + b"\n" if is_totals else text
