"""Tables as JSON lines and CSV."""

import io
from collections.abc import Sequence

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# A spreadsheet runs a cell that begins with one of these, unless the whole cell is a number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


def _shortest_floats(table: pa.Table) -> pa.Table:
    """Keeps a float32's 12.34 from becoming 12.34000015258789."""
    columns = (c.cast(pa.string()).cast(pa.float64()) if c.type == pa.float32() else c for c in table.columns)
    return pa.table(list(columns), table.column_names)


def json_lines(table: pa.Table, values: Sequence[str] = ()) -> bytes:
    """A row has either its `error` or the columns in `values`, never both."""
    rows = _shortest_floats(table).to_pylist()
    for row in rows if "error" in table.column_names else ():
        for name in ("error",) if row["error"] is None else values:
            del row[name]
    return b"".join(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows)


def _inert(texts: pa.Array) -> pa.Array:
    runs = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(runs, pc.binary_join_element_wise("'", texts, ""), texts)


def csv_rows(table: pa.Table, header: bool) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    columns = [_inert(column) if column.type == pa.string() else column for column in table.columns]
    names = _inert(pa.array(table.column_names)).to_pylist()
    sink = io.BytesIO()
    pa.csv.write_csv(pa.table(columns, names), sink, pa.csv.WriteOptions(include_header=header))
    return sink.getvalue()
