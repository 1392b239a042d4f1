"""Where the lines, records and tags lie in a block of SDF text, worked out for the whole block at once."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from molbeam.formats.documents import as_text
from molbeam.formats.fields import Fields, fold
from molbeam.formats.numbers import Decimal

Indices = NDArray[np.int64]

HEADER_LINES = 3
_PADDING = bytes(128)  # lets a fixed-width read start on any line
_NOTHING = b" \t\n\0\x1a\xef\xbb\xbf"  # also what editors and failed downloads leave at the end of a file
_PROGRAM_LINE = re.compile(rb".{20}[23]D")
_HOLDS_A_MOLECULE = re.compile(rb">.*<[^>]*(mol_?(block|file)|ctab|structure)[^>]*>", re.IGNORECASE)


def word(text: bytes) -> int:
    return int.from_bytes(text, "little")


def strings(values: pa.Array) -> pa.Array:
    try:
        decoded = values.cast(pa.string())
    except pa.ArrowInvalid:
        decoded = pa.array([value if value is None else as_text(value) for value in values.to_pylist()], pa.string())
    return pc.utf8_trim(decoded, " \t\n\0\ufeff")


class SdfBlock(Fields):
    """`text` holds whole records and ends with a newline. Record `i` is lines `first[i]` up to `last[i]`."""

    def __init__(self, text: bytes, decimal: Decimal = None) -> None:
        self.decimal = decimal
        self.text = text + _PADDING
        ends = np.flatnonzero(np.frombuffer(text, np.uint8) == 10)
        self.starts: Indices = np.zeros(len(ends) + 1, np.int64)
        np.add(ends, 1, out=self.starts[1:])
        self.lengths: Indices = ends - self.starts[:-1]
        self.heads = self.read(self.starts[:-1], "<u4")
        self.first, self.last, self.counts_line = self._find_records()

    def __len__(self) -> int:
        return len(self.first)

    def read(self, offsets: Indices, dtype: str) -> NDArray[Any]:
        """One value of `dtype` from each byte offset."""
        size = np.dtype(dtype).itemsize
        return np.ndarray((len(self.text) - size + 1,), dtype, self.text, strides=(1,))[offsets]

    def lines(self, first: int, last: int) -> bytes:
        return self.text[self.starts[first] : self.starts[last]]

    def _find_records(self) -> tuple[Indices, Indices, Indices]:
        last = np.flatnonzero(self.heads == word(b"$$$$"))
        if not len(last) or last[-1] + 1 < len(self.lengths):
            last = np.append(last, len(self.lengths))
        first = np.append(0, last[:-1] + 1)
        wide = np.flatnonzero((self.lengths >= 39) & (self.lengths != 69))  # 69 is an atom line
        version = self.read(self.starts[wide] + 33, "<u8") & 0xFFFF_FFFE_FFFF  # the mask makes V3000 V2000
        marks = wide[(version == word(b" V2000")) & (self.heads[wide] & 0xF0_0000 == 0x30_0000)]
        first, last = first[first < last], last[first < last]
        if np.array_equal(marks, first + HEADER_LINES):
            return first, last, marks
        edges = np.searchsorted(marks, np.append(first, len(self.lengths)))
        records = [
            record
            for index, (start, stop) in enumerate(zip(first.tolist(), last.tolist(), strict=True))
            for record in self._untangle(start, stop, marks[edges[index] : edges[index + 1]].tolist())
        ]
        columns = np.array(records, np.int64).reshape(-1, 3)
        return columns[:, 0], columns[:, 1], columns[:, 2]

    def _untangle(self, start: int, stop: int, marks: list[int]) -> list[tuple[int, int, int]]:
        """The records between two delimiters: none if all is blank, several if some lost their delimiter."""
        records, counts_line = [], -1
        for mark in marks:
            if counts_line >= 0 and _HOLDS_A_MOLECULE.search(self.lines(max(start, mark - 4), mark - 2)):
                continue  # a tag's value
            boundary = max(mark - HEADER_LINES, start, counts_line + 1)
            if self.lines(start, boundary).strip(_NOTHING):
                records.append((start, boundary, counts_line))
            start, counts_line = boundary, mark
        if self.lines(start, stop).strip(_NOTHING):
            records.append((start, stop, counts_line))
        return records

    @cached_property
    def molecule_end(self) -> Indices:
        """Each record's `M  END` line, or its last line's successor if it has none."""
        ends = np.append(np.flatnonzero(self.heads == word(b"M  E")), len(self.lengths))
        after = np.minimum(np.where(self.counts_line >= 0, self.counts_line, self.first + HEADER_LINES), self.last)
        return np.minimum(ends[np.searchsorted(ends, after)], self.last)

    def header(self, record: int) -> list[bytes]:
        """The three header lines, restored where blank ones were dropped."""
        first, counts_line = self.first[record], self.counts_line[record]
        end = counts_line if counts_line >= 0 else min(first + HEADER_LINES, self.last[record])
        lines = self.lines(first, end).split(b"\n")[:-1]
        if 0 < len(lines) < HEADER_LINES and _PROGRAM_LINE.match(lines[0]):
            lines.insert(0, b"")
        return [*lines, b"", b"", b""][:HEADER_LINES]

    def body(self, record: int, end: int) -> bytes:
        """From the counts line up to line `end`."""
        counts_line = self.counts_line[record]
        return self.lines(min(counts_line if counts_line >= 0 else self.first[record] + HEADER_LINES, end), end)

    def molblock(self, record: int) -> bytes:
        end = min(self.molecule_end[record] + 1, self.last[record])
        return b"\n".join([*self.header(record), self.body(record, end)])

    def _slices(self, first: Indices, last: Indices) -> pa.Array:
        """Ranges of lines, which must be in order, as bytes."""
        offsets = self.starts[np.append(np.column_stack([first, last]), len(self.lengths))]
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.text)]
        return pa.Array.from_buffers(pa.large_binary(), 2 * len(first), buffers).take(np.arange(0, 2 * len(first), 2))

    @property
    def titles(self) -> pa.Array:
        titles = self._slices(self.first, self.first + 1)
        if np.any((self.counts_line >= 0) & (self.counts_line - self.first < HEADER_LINES)):
            titles = pa.array([self.header(record)[0] for record in range(len(self))], pa.binary())
        return strings(titles)

    @cached_property
    def tags(self) -> tuple[Indices, Indices, Indices, list[str]]:
        """Each tag's header line, record and name, the name as a number into the list that follows."""
        line = np.flatnonzero(self.heads & 0xFF == ord(">"))
        record = np.searchsorted(self.first, line, side="right") - 1
        line, record = line[record >= 0], record[record >= 0]
        end = self.molecule_end[record]
        # A line that looks like a header belongs to the value above it, unless a blank line comes between.
        opens = (self.lengths[line - 1] == 0) | (line - 1 == end)
        for index in np.flatnonzero(~opens & np.isin(self.heads[line - 1] & 0xFF, (9, 32))):
            opens[index] = self.lines(line[index] - 1, line[index]).isspace()
        opens &= (line > end) & (line < self.last[record])
        line, record = line[opens], record[opens]
        headers = self._slices(line, line + 1).dictionary_encode()
        found = pc.extract_regex(strings(headers.dictionary), r"<(?P<name>.*)>")
        names = pc.utf8_trim_whitespace(pc.struct_field(found, 0)).fill_null("").dictionary_encode()
        return line, record, names.indices.to_numpy()[headers.indices.to_numpy()], names.dictionary.to_pylist()

    @property
    def names(self) -> list[str]:
        return self.tags[3]

    @cached_property
    def _value_ends(self) -> Indices:
        line, record = self.tags[:2]
        blanks = np.append(np.flatnonzero(self.lengths == 0), len(self.lengths))
        following = np.append(line[1:], len(self.lengths))
        return np.minimum(np.minimum(blanks[np.searchsorted(blanks, line)], following), self.last[record])

    def values(self, name: str) -> pa.Array:
        line, record, name_index, names = self.tags
        chosen = np.full(len(self), -1)
        similar = [index for index, other in enumerate(names) if fold(other) == fold(name)]
        for index in sorted(similar, key=lambda index: names[index] == name):  # the exact spelling wins
            matches = np.flatnonzero(name_index == index)
            chosen[record[matches]] = matches
        found = chosen[chosen >= 0]
        texts = strings(self._slices(line[found] + 1, self._value_ends[found]))
        return texts.take(pa.array(np.cumsum(chosen >= 0) - 1, mask=chosen < 0))
