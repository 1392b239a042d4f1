"""Reading input files through a recipe, the same way for training, prediction and `features`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from molbeam.errors import BadFileError, UserError
from molbeam.formats.documents import Chunk, documents
from molbeam.formats.fields import Fields
from molbeam.recipes import Need, Recipe
from molbeam.records import FOUND_PREFIX
from molbeam.sources import InputFile

_NAMES_LISTED = 40


def chunks(recipe: Recipe, file: InputFile) -> Iterator[tuple[str, bool, Chunk]]:
    """Each chunk, with its document's name and whether it is that document's first."""
    with file.local() as path:
        for document in documents(file.name, path, recipe.suffixes):
            for number, chunk in enumerate(recipe.cut(document)):
                yield document.name, number == 0, chunk


def numbered(table: pa.Table, source: str, first_record: int) -> pa.Table:
    """Adds `source` and `record`, and lets the record number stand in for a missing id."""
    record = pa.array(np.arange(first_record, first_record + len(table)))
    identifier = pc.coalesce(table["id"], record.cast(pa.string()))
    table = table.set_column(table.column_names.index("id"), "id", identifier)
    return table.add_column(0, "record", record).add_column(0, "source", pa.repeat(source, len(table)))


def read(recipe: Recipe, files: Iterable[InputFile], need: Need) -> Iterator[pa.Table]:
    """All records in order, in this process."""
    first_record = 0
    for file in files:
        for source, is_first, chunk in chunks(recipe, file):
            table = recipe.read(chunk, need)
            first_record = 0 if is_first else first_record
            yield numbered(table, source, first_record)
            first_record += len(table)


def found_fields(table: pa.Table) -> list[str]:
    return [name.removeprefix(FOUND_PREFIX) for name in table.column_names if name.startswith(FOUND_PREFIX)]


def _first_fields(recipe: Recipe, files: Sequence[InputFile]) -> Iterator[Fields]:
    return (recipe.fields(chunk) for file in files[:3] for _, _, chunk in islice(chunks(recipe, file), 1))


def _listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(filter(None, names)))
    return ", ".join(unique[:_NAMES_LISTED]) + (" and more" if len(unique) > _NAMES_LISTED else "") or "none"


def check_named_fields(recipe: Recipe, files: Sequence[InputFile], found: set[str]) -> None:
    """A misspelt `--id-field` or `--keep` must not pass as an empty column."""
    settings = recipe.settings
    named = dict.fromkeys(settings.keep, "--keep")
    if settings.id_field and settings.given("id_field"):
        named[settings.id_field] = "--id-field"
    for name, option in named.items():
        if name not in found:
            present = _listed(name for fields in _first_fields(recipe, files) for name in fields.names)
            raise BadFileError(f"No record has the tag or column that {option} names, `{name}`. They have: {present}.")


def no_labels(recipe: Recipe, files: Sequence[InputFile]) -> UserError:
    numeric = _listed(name for fields in _first_fields(recipe, files) for name in fields.numeric_names())
    return UserError(
        f"No record has a number for `{recipe.label}`. Choose what to learn with --label. "
        f"The numeric tags or columns here: {numeric}."
    )
