"""Working out how a table is spelled, and cutting it into chunks of whole rows."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.parquet as pq

from molbeam import limits
from molbeam.errors import BadFileError
from molbeam.formats.documents import Chunk, Document, as_text
from molbeam.formats.fields import fold, spellings
from molbeam.formats.numbers import Decimal, decimal_mark
from molbeam.formats.table.dates import DateOrder, order_evidence
from molbeam.formats.table.lines import whole_rows, without_totals
from molbeam.formats.table.rows import Layout, Rows, without_filler
from molbeam.settings import Settings

SUFFIXES = (".csv", ".tsv", ".parquet")
CHUNK_BYTES = 4 * limits.MEBIBYTE
_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 50  # for the header, below a title and notes


@dataclass(frozen=True)
class Columns:
    """What a recipe knows about its tables."""

    numeric: Sequence[str] = ()
    times: Sequence[str] = ()
    other: Sequence[str] = ()
    # Given a first row's cells, the column names of a known form that has no header.
    headerless: Callable[[list[str]], Sequence[str] | None] = field(default=lambda cells: None)

    @property
    def known(self) -> list[str]:
        return [*self.numeric, *self.times, *self.other]


def cut(document: Document, columns: Columns, settings: Settings, chunk_bytes: int = CHUNK_BYTES) -> Iterator[Chunk]:
    def chunks() -> Iterator[Chunk]:
        if document.head(4) == b"PAR1":
            return _parquet_chunks(document, chunk_bytes)
        return _csv_chunks(document, columns, settings.encoding, chunk_bytes)

    layout = None
    for chunk in chunks():
        if layout is None:
            _check_names(document, chunk.layout.columns, columns)
            decimal = settings.decimal or _decimal_mark(chunk, columns)
            date_order = settings.date_order or _date_order(document, chunks(), columns)
            layout = replace(chunk.layout, decimal=decimal, date_order=date_order)
        yield Chunk(chunk.data, layout)


def _check_names(document: Document, names: Sequence[str], columns: Columns) -> None:
    if len(names) > limits.COLUMNS:
        raise BadFileError(f"{document.name} has {len(names):,} columns, over the limit of {limits.COLUMNS:,}.")
    for name in columns.known:
        found = spellings(name, names)
        if len(found) > 1 or (found and names.count(found[0]) > 1):
            raise BadFileError(f"{document.name} has more than one column called {found[0]}. Rename or remove one.")


def _decimal_mark(chunk: Chunk, columns: Columns) -> Decimal:
    rows = Rows(chunk, columns.numeric)
    texts = [values[:2000] for name in columns.numeric if pa.types.is_string((values := rows.values(name)).type)]
    return decimal_mark(pa.concat_arrays(texts)) if texts else None


def _date_order(document: Document, chunks: Iterator[Chunk], columns: Columns) -> DateOrder | None:
    """Reads on until a day above 12 settles it, which in a file sorted by time can be far down."""
    unclear = None
    for chunk in chunks if columns.times else ():
        rows, orders = Rows(chunk, columns.times), set[DateOrder]()
        for values in map(rows.values, columns.times):
            if pa.types.is_string(values.type) and values.null_count < len(values):
                demanded, example = order_evidence(values)
                orders, unclear = orders | demanded, unclear or example
        if len(orders) > 1:
            raise BadFileError(
                f"{document.name} has both day-first and month-first dates. Make them alike, or pass --date-order mdy "
                "or dmy, and the others are rejected."
            )
        if orders:
            return orders.pop()
        if not unclear and not any(map(_may_need_order, map(rows.values, columns.times))):
            return None
    if unclear:
        raise BadFileError(
            f"In {document.name}, day and month cannot be told apart ({unclear}). "
            "Pass --date-order mdy if the month comes first, or --date-order dmy."
        )
    return None


def _may_need_order(values: pa.Array) -> bool:
    """True for a day like 1/1/16, which reads the same both ways but is followed by days that do not."""
    first = values.drop_null()[:100].to_pylist() if pa.types.is_string(values.type) else []
    return any(text[:1].isdigit() and not text[:4].isdigit() for text in first)


def _cells(line: bytes, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([as_text(line).replace("\0", "")], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _find_header(document: Document, lines: list[bytes], columns: Columns) -> tuple[int, bytes, Layout]:
    """How many lines come before the rows, the header line, and the layout."""
    known = {fold(name) for name in columns.known}
    candidates = list(itertools.islice(((n, line) for n, line in enumerate(lines) if line.strip()), _LINES_SEARCHED))
    best: tuple[tuple[int, int], int, str, list[str]] | None = None
    for (number, line), delimiter in itertools.product(candidates, _DELIMITERS):
        cells = _cells(line, delimiter)
        if best is None and (names := columns.headerless(cells)):
            return number, b"", Layout(tuple(names), delimiter, max(0, len(cells) - len(names)))
        rank = (len(known & set(map(fold, cells))), len(cells))
        if rank[0] and (best is None or rank > best[0]):
            best = (rank, number, delimiter, cells)
    if best is None:
        start = as_text(candidates[0][1][:100]) if candidates else ""
        raise BadFileError(
            f"{document.name} has no header row with any of the columns {', '.join(columns.known[:12])}. "
            f"It begins with {start!r}."
        )
    _, number, delimiter, cells = best
    widths = Counter(len(_cells(line, delimiter)) for later, line in candidates if later > number)
    while not cells[-1]:
        cells.pop()
    usual = widths.most_common(1)[0][0] if widths else len(cells)
    below = [_cells(line, delimiter) for later, line in candidates if later > number]
    if usual == len(cells) + 1 and all(row[-1] and row[0].isdigit() for row in below if len(row) == usual):
        cells.insert(0, "")  # R's write.table gives its row numbers no heading
    is_padded = usual > len(cells) and not any(any(row[len(cells) :]) for row in below if len(row) == usual)
    return number + 1, lines[number], Layout(tuple(cells), delimiter, usual - len(cells) if is_padded else 0)


def _csv_chunks(document: Document, columns: Columns, encoding: str, chunk_bytes: int) -> Iterator[Chunk]:
    blocks = document.text_blocks(encoding)
    lines = b"".join(itertools.islice(blocks, 3)).split(b"\n", 20 * _LINES_SEARCHED)
    skipped, header, layout = _find_header(document, lines[:-1], columns)
    delimiter = str(layout.delimiter)
    body = (
        block[start : start + chunk_bytes]
        for block in itertools.chain([b"\n".join(lines[skipped:])], blocks)
        for start in range(0, len(block), chunk_bytes)
    )
    gathered: list[bytes] = []
    for rows in whole_rows(body, delimiter, len(layout.columns) + layout.surplus):
        if kept := without_filler(rows, delimiter, header):
            if sum(map(len, gathered)) >= chunk_bytes:
                yield Chunk(b"".join(gathered), layout)
                gathered = []
            gathered.append(kept)
    yield Chunk(without_totals(b"".join(gathered), delimiter), layout)


def _parquet_chunks(document: Document, chunk_bytes: int) -> Iterator[Chunk]:
    try:
        with document.open() as stream:
            file = pq.ParquetFile(stream, buffer_size=limits.MEBIBYTE, pre_buffer=False)
            size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
            document.check_inflation(max(size, file.metadata.num_rows))
            layout = Layout(tuple(name.strip() for name in file.schema_arrow.names))
            row_bytes = max(8 * len(layout.columns), size // max(file.metadata.num_rows, 1), 1)
            inflated = 0
            for batch in file.iter_batches(max(1, chunk_bytes // row_bytes), use_threads=False):
                batch.validate(full=True)
                inflated += batch.nbytes
                document.check_inflation(inflated)
                sink = io.BytesIO()
                with pa.ipc.new_stream(sink, batch.schema) as writer:
                    writer.write_batch(batch)
                yield Chunk(sink.getvalue(), layout)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise BadFileError(f"{document.name} is not a whole Parquet file ({error}). Fetch or save it again.") from None
