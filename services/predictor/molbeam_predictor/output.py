"""Writing a job's predictions to `--output`, all or nothing."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import pyarrow.parquet as pq

from molbeam.errors import UserError
from molbeam.files import atomic
from molbeam.formats.documents import documents
from molbeam.formats.output import csv_rows, json_lines
from molbeam.formats.sdf import cutting, tagging
from molbeam.formats.smiles import SUFFIXES as SMILES_SUFFIXES
from molbeam.formats.table.cutting import SUFFIXES as TABLE_SUFFIXES
from molbeam.recipes import Recipe
from molbeam.records import ANSWER
from molbeam.sources import InputFile
from molbeam_predictor.job import Result

_TAGGED = (*ANSWER, "label", "model", "model_version", "split", "error")
_TAG_PREFIX = "MOLBEAM_"


def _json_lines(result: Result, file: IO[bytes]) -> None:
    for table in result.tables():
        file.write(json_lines(table, ANSWER))


def _csv(result: Result, file: IO[bytes]) -> None:
    for number, table in enumerate(result.tables()):
        file.write(csv_rows(table, header=not number))


def _parquet(result: Result, file: IO[bytes]) -> None:
    tables = result.tables()
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _input_records(result: Result) -> Iterator[bytes]:
    recipe, tags = result.job.recipe, frozenset(_TAG_PREFIX + name.upper() for name in _TAGGED)
    for file in result.files:
        with file.local() as path:
            for document in documents(file.name, path, recipe.suffixes):
                _require_sdf(document.name)
                yield from tagging.record_texts(document, recipe.settings.encoding, tags)


def _sdf(result: Result, file: IO[bytes]) -> None:
    tables = (table.select([name for name in _TAGGED if name in table.column_names]) for table in result.tables())
    rows = (row for table in tables for row in table.to_pylist())
    for record, row in zip(_input_records(result), rows, strict=True):
        shown = {name: f"{value:.7g}" if isinstance(value, float) else value for name, value in row.items()}
        shown["in_domain"] = {True: "true", False: "false", None: None}[row["in_domain"]]
        file.write(
            tagging.tagged(
                record, {_TAG_PREFIX + name.upper(): value for name, value in shown.items() if value is not None}
            )
        )


WRITERS: dict[str, Callable[[Result, IO[bytes]], None]] = {
    ".jsonl": _json_lines,
    ".csv": _csv,
    ".parquet": _parquet,
    ".sdf": _sdf,
}


def _require_sdf(name: str) -> None:
    if name.lower().removesuffix(".gz").endswith((*TABLE_SUFFIXES, *SMILES_SUFFIXES)):
        raise UserError(
            f"An .sdf --output is the input's own records with tags added, and {name} is not SDF. Use .csv."
        )


def check(recipe: Recipe, files: Sequence[InputFile]) -> None:
    """Refuses a bad `--output` before any work is done."""
    output = recipe.settings.output
    if output is None:
        return
    path = Path(output).expanduser()
    if "://" in output or path.suffix.lower() not in WRITERS or path.is_dir():
        raise UserError(f"--output must be a local file that ends in {', '.join(WRITERS)}; `{output}` is not.")
    if path.suffix.lower() == ".sdf":
        for name in (
            [file.name for file in files] if cutting.SUFFIXES[0] in recipe.suffixes else [f"a {recipe.suffixes[0]}"]
        ):
            _require_sdf(name)
    # A stored raw file is named by the path that it came from, and that file is the user's too.
    inputs = [Path(file.name if file.store else file.location) for file in files if "://" not in file.name]
    if path.exists() and any(other.exists() and other.samefile(path) for other in inputs):
        raise UserError(f"--output {output} is one of the inputs. Write to another file.")


def write(result: Result, path: Path) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        WRITERS[path.suffix.lower()](result, file)
