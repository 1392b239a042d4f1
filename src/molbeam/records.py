"""Records as Arrow tables: the columns that a recipe's reader returns, and their way into tensors.

Beside its raw inputs, a reader returns any of these. Those it leaves out are null.

    id           text; where null, the record number stands in
    error        why the record cannot be used at all
    label        the number to learn; null where there is none
    label_error  why what stands in the label's place is not a number
    filtered     the training rule that the record fails
    split_key    an int64 that related records share, so that they stay in one split
    identity     an int64 for what the record is, whatever the split rule (default: the split key)
    traits       small integers that the model's inputs cannot show; one unseen in training is out of domain
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from molbeam.manifests import SPLITS

KEPT_PREFIX = "keep:"
FOUND_PREFIX = "found:"  # an empty column that says a field which the user named does exist
ANSWER = ("prediction", "lower", "upper", "in_domain")
BOOKKEEPING = {
    "id": pa.string(),
    "error": pa.string(),
    "label": pa.float64(),
    "label_error": pa.string(),
    "filtered": pa.string(),
    "split_key": pa.int64(),
    "identity": pa.int64(),
    "traits": pa.list_(pa.int16()),
}
_ARROW_TYPES = {"float32": pa.float32(), "int64": pa.int64(), "string": pa.large_string()}
_CELLS_PER_BATCH = 120_000
_ROWS_PER_BATCH = 8192


@dataclass(frozen=True)
class Input:
    """A raw input of the model. A leading None in `shape` varies by record, and is padded with zeros in a batch."""

    name: str
    dtype: Literal["float32", "int64", "string"] = "float32"
    shape: tuple[int | None, ...] = ()

    @property
    def is_ragged(self) -> bool:
        return None in self.shape

    @property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(size for size in self.shape if size is not None)

    @property
    def arrow_type(self) -> pa.DataType:
        """Anything but a scalar is one flat list for each record."""
        return pa.large_list(_ARROW_TYPES[self.dtype]) if self.shape else _ARROW_TYPES[self.dtype]

    def tensor(self, table: pa.Table) -> NDArray[Any]:
        """The column as a batch. What a record lacks is zero, or the empty string."""
        column = table[self.name].combine_chunks()
        if not self.shape:
            return column.fill_null("" if self.dtype == "string" else 0).to_numpy(zero_copy_only=False)
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        row_size = math.prod(self.row_shape)
        # JSON cannot spell the shape of an empty tensor, so there is always one row.
        rows = max(1, int(lengths.max(initial=0)) // row_size)
        padded = np.zeros((len(column), rows * row_size), self.dtype)
        padded[np.arange(rows * row_size) < lengths[:, None]] = column.flatten().to_numpy()
        return padded.reshape(len(column), *(rows if size is None else size for size in self.shape))


def stacked(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")


def tensors(table: pa.Table, inputs: Iterable[Input]) -> dict[str, NDArray[Any]]:
    return {raw.name: raw.tensor(table) for raw in inputs}


def sizes(table: pa.Table, inputs: Sequence[Input]) -> NDArray[np.int64]:
    """How many values each record has."""
    cells = np.zeros(len(table), np.int64)
    for raw in inputs:
        cells += pc.list_value_length(table[raw.name]).fill_null(0).to_numpy() if raw.shape else 1
    return cells


def batches(table: pa.Table, inputs: Sequence[Input]) -> Iterator[pa.Table]:
    """Slices whose padded tensors stay small, however large one record is."""
    cells, start = sizes(table, inputs), 0
    while start < len(table):
        widest = np.maximum.accumulate(cells[start : start + _ROWS_PER_BATCH])
        count = max(1, int((widest * np.arange(1, len(widest) + 1) <= _CELLS_PER_BATCH).sum()))
        yield table.slice(start, count)
        start += count


def mix(values: NDArray[Any]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser. Splits depend on it, so changing it moves records between them."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def text_key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little", signed=True)


def column_keys(column: pa.Array) -> NDArray[np.uint64]:
    """A stable hash of each value."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        encoded = column.fill_null("").dictionary_encode()
        keys = np.array([text_key(text) for text in encoded.dictionary.to_pylist()], np.int64)
        return mix(keys[encoded.indices.to_numpy()])
    return mix((column.cast(pa.float64(), safe=False).fill_null(0).to_numpy() + 0.0).view(np.int64))


def reason_where(condition: Any, reason: str | pa.Array) -> pa.Array:
    """A column for `error`, `label_error` or `filtered`. Join several with `pyarrow.compute.coalesce`."""
    return pc.if_else(pc.fill_null(condition, False), reason, pa.scalar(None, pa.string()))


def count_reasons(column: pa.Array | pa.ChunkedArray) -> Counter[str]:
    """Counts `reason: detail` values by their reason."""
    reasons = pc.list_element(pc.split_pattern(column.drop_null(), ": ", max_splits=1), 0)
    return Counter({row["values"]: row["counts"] for row in pc.value_counts(reasons).to_pylist()})


def commonest(reasons: dict[str, int]) -> str:
    return "; ".join(f"{reason} ({number:,})" for reason, number in Counter(reasons).most_common(5))


def rejection(table: pa.Table, label_transform: str) -> pa.ChunkedArray:
    """Why each record is rejected from training, or null."""
    reasons = [table["error"], table["label_error"]]
    if label_transform == "log10":
        reasons.append(reason_where(pc.less_equal(table["label"], 0), "label is not positive, so it has no logarithm"))
    return pc.coalesce(*reasons)


def exclusion(table: pa.Table) -> pa.ChunkedArray:
    """Why each readable record is filtered from training, or null."""
    return pc.coalesce(reason_where(pc.is_null(table["label"]), "no label"), table["filtered"])


def split_names(table: pa.Table, eval_percent: float, label_transform: str) -> pa.Array:
    """Each record's split, or null for one that is rejected or filtered."""
    keys = table["split_key"].fill_null(0).to_numpy()
    percentile = (mix(keys) >> np.uint64(11)) * (100 / 2**53)
    index = np.searchsorted([100 - eval_percent, 100 - eval_percent / 2], percentile, side="right")
    left_out = pc.is_valid(pc.coalesce(rejection(table, label_transform), exclusion(table))).to_numpy()
    return pa.array(SPLITS).take(pa.array(index, mask=left_out))


def has_inputs(table: pa.Table, names: Iterable[str]) -> NDArray[np.bool_]:
    """Which records are readable and have all of these inputs."""
    usable = pc.is_null(table["error"]).to_numpy() if "error" in table.column_names else np.ones(len(table), bool)
    for name in names:
        usable = usable & pc.is_valid(table[name]).to_numpy()
    return usable


def richest_signatures(table: pa.Table, signatures: Mapping[str, Sequence[str]]) -> dict[str, NDArray[np.bool_]]:
    """Which records each signature scores: every usable record goes to the last one that it has the inputs for."""
    remaining, chosen = np.ones(len(table), bool), {}
    for signature, names in reversed(list(signatures.items())):
        chosen[signature] = remaining & has_inputs(table, names)
        remaining = remaining & ~chosen[signature]
    return {signature: rows for signature, rows in chosen.items() if rows.any()}
