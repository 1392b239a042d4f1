"""The base of recipes for a plain table, in which each raw input is a column."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from molbeam.errors import BadFileError
from molbeam.formats.documents import Chunk, Document
from molbeam.formats.fields import spellings
from molbeam.formats.table import cutting
from molbeam.formats.table.rows import Rows
from molbeam.recipes.base import Need, Recipe
from molbeam.records import Input, column_keys, mix, reason_where


def input_column(rows: Rows, column: str, raw: Input) -> tuple[pa.Array, pa.Array]:
    """A scalar input's values, and why each is unusable."""
    if raw.dtype == "string":
        # macOS stores an accent as a letter of its own, which must not make a second category.
        encoded = rows.texts(column).fill_null("").dictionary_encode()
        composed = pa.array(
            [unicodedata.normalize("NFC", text) for text in encoded.dictionary.to_pylist()], pa.string()
        )
        return composed.take(encoded.indices), pa.nulls(len(rows), pa.string())
    values, problem = rows.numbers(column, raw.name)
    problems = [problem, reason_where(pc.is_null(values), f"{raw.name} is missing")]
    if raw.dtype == "int64":
        inexact = pc.or_(pc.not_equal(pc.floor(values), values), pc.greater(pc.abs(values), 2.0**53))
        problems.append(reason_where(inexact, f"{raw.name} is not a whole number"))
    return values, pc.coalesce(*problems)


class TableRecipe(Recipe):
    """Reads CSV and Parquet. A subclass names its inputs and label, and writes `preprocessing_fn`."""

    suffixes = cutting.SUFFIXES
    split_by: ClassVar[Sequence[str]] = ()  # rows that agree in these columns stay together (default: all inputs)

    def filters(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """Rules that training rows must pass, by name. `columns` has the inputs and `label`."""
        return {}

    def _columns(self) -> cutting.Columns:
        numeric = [raw.name for raw in self.inputs if raw.dtype != "string"]
        texts = [raw.name for raw in self.inputs if raw.dtype == "string"]
        return cutting.Columns(numeric=[*numeric, self.label], other=[*texts, *self.split_by])

    def cut(self, document: Document) -> Iterator[Chunk]:
        for chunk in cutting.cut(document, self._columns(), self.settings):
            present = chunk.layout.columns
            if missing := [raw.name for raw in self.inputs if not spellings(raw.name, present)]:
                raise BadFileError(f"{document.name} has no column {', '.join(missing)}. It has {', '.join(present)}.")
            yield chunk

    def fields(self, chunk: Chunk) -> Rows:
        return Rows(chunk)

    def read(self, chunk: Chunk, need: Need) -> pa.Table:
        rows = Rows(chunk, [*self._columns().known, *self.settings.keep, self.settings.id_field or ""])
        parsed = {raw.name: input_column(rows, raw.name, raw) for raw in self.inputs}
        columns = {name: values for name, (values, _) in parsed.items()}
        error = pc.coalesce(rows.errors, *(problem for _, problem in parsed.values()))
        if need.purpose == "predict":
            return self.records(rows, need, columns | {"error": error})
        if missing := [name for name in self.split_by if not rows.has(name)]:
            raise BadFileError(
                f"The recipe splits by {', '.join(missing)}, which is not among {', '.join(rows.names)}."
            )
        key = np.zeros(len(rows), np.uint64)
        for name in self.split_by or columns:
            key = mix(key + column_keys(columns[name] if name in columns else rows.texts(name)))
        columns["label"], label_error = rows.numbers(self.label, "label")
        failures = [reason_where(pc.invert(passes), name) for name, passes in self.filters(columns).items()]
        filtered = pc.coalesce(*failures) if failures else None
        columns |= {"error": error, "label_error": label_error, "filtered": filtered, "split_key": key.view(np.int64)}
        return self.records(rows, need, columns)
