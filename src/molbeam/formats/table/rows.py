"""One chunk of a table, parsed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from molbeam.formats.documents import Chunk, as_text
from molbeam.formats.fields import Fields, spellings
from molbeam.formats.numbers import Decimal
from molbeam.formats.table.dates import DateOrder, parse_times
from molbeam.formats.table.lines import STAND_INS
from molbeam.records import reason_where


@dataclass(frozen=True)
class Layout:
    """How a file is spelled. Without a delimiter, its chunks are Arrow streams."""

    columns: tuple[str, ...]
    delimiter: str | None = None
    surplus: int = 0  # empty cells that every row has beyond the header's
    decimal: Decimal = None
    date_order: DateOrder | None = None


class Rows(Fields):
    """`errors` says why a row cannot be used; such a row keeps its place, with null in every column."""

    def __init__(self, chunk: Chunk, wanted: Iterable[str] | None = None) -> None:
        self.layout: Layout = chunk.layout
        self.decimal = self.layout.decimal
        columns = self.layout.columns
        chosen = columns if wanted is None else [found for name in wanted for found in spellings(name, columns)]
        if self.layout.delimiter is None:
            self._table = pa.ipc.open_stream(chunk.data).read_all().rename_columns(list(map(str, range(len(columns)))))
            self.errors = pa.nulls(len(self._table), pa.string())
        else:
            self._table, self.errors = _parse(chunk.data, self.layout, sorted({*map(columns.index, chosen)}))

    def __len__(self) -> int:
        return len(self.errors)

    @property
    def names(self) -> Sequence[str]:
        return self.layout.columns

    def values(self, name: str) -> pa.Array:
        if not (found := spellings(name, self.names)):
            return pa.nulls(len(self), pa.string())
        column = self._table[str(self.names.index(found[0]))].combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
            column = pa.array([value if value is None else str(value) for value in column.to_pylist()], pa.string())
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        return pc.utf8_trim_whitespace(column.cast(pa.string())) if is_text else column

    def times(self, name: str) -> pa.Array:
        return parse_times(self.values(name), self.layout.date_order)


def _parse(data: bytes, layout: Layout, columns: list[int]) -> tuple[pa.Table, pa.Array]:
    width = len(layout.columns) + layout.surplus
    data = data if data.isascii() else as_text(data).encode()
    ragged: dict[int, str] = {}
    respelled: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        cells, text = row.actual_columns, row.text.rstrip(" ")
        # A row that differs from the header only in empty cells past its end is whole.
        bare = text.rstrip(layout.delimiter)
        if cells >= len(layout.columns) >= cells - (len(text) - len(bare)):
            respelled[row.number - 1] = bare + str(layout.delimiter) * (width - cells + len(text) - len(bare))
        else:
            cause = f"ragged row: it has {cells} cells, the header {len(layout.columns)}"
            ragged[row.number - 1] = STAND_INS.get(text, cause)
        return "skip"

    def read(text: bytes) -> pa.Table:
        names, included = list(map(str, range(width))), list(map(str, columns or [0]))
        if not text.strip(b"\n"):
            return pa.table({name: pa.array([], pa.string()) for name in included})
        return pa.csv.read_csv(
            pa.py_buffer(b"\n" + text if text.startswith(b"\xef") else text),  # or it would be taken for a file's mark
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 2),
            pa.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=set_aside),
            pa.csv.ConvertOptions(include_columns=included, column_types=dict.fromkeys(included, pa.string())),
        )

    table = read(data)
    count = len(table) + len(ragged) + len(respelled)
    if count == len(table):
        return table, pa.nulls(count, pa.string())
    is_ragged, is_respelled = (np.isin(np.arange(count), list(rows)) for rows in (ragged, respelled))
    place = np.where(is_respelled, len(table) + np.cumsum(is_respelled), np.cumsum(~is_ragged & ~is_respelled)) - 1
    table = pa.concat_tables([table, read("\n".join(respelled.values()).encode())])
    reasons = pa.array([*ragged.values(), ""], pa.string()).take(np.cumsum(is_ragged) - is_ragged)
    return table.take(pa.array(place, mask=is_ragged)), reason_where(pa.array(is_ragged), reasons)


def without_filler(text: bytes, delimiter: str, header: bytes) -> bytes:
    """Drops what is not a row: blank rows, and the header where files were joined or pages repeat it."""
    gap = re.escape(delimiter.encode())
    filler = (
        rb'\n(?:(?:[ \t\x1a]|%b|"")++' % gap
        + (rb"|(?:\xef\xbb\xbf)?" + re.escape(header) if header else b"")
        + rb")(?=\n)"
    )
    return re.sub(filler, b"", b"\n" + text)[1:]
