"""The commands that show what a model would be sent. They need neither TensorFlow nor Beam."""

import sys
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from molbeam import reading, records, registry, rest, sources
from molbeam.catalog import Catalog
from molbeam.errors import UserError
from molbeam.recipes import Input, Need, Recipe, recipe_of


def _tables(recipe: Recipe, need: Need) -> Iterator[pa.Table]:
    files = sources.input_files(recipe.settings.input, recipe.suffixes, recipe.settings.store)
    found: set[str] = set()
    for table in reading.read(recipe, files, need):
        found.update(reading.found_fields(table))
        yield table
    reading.check_named_fields(recipe, files, found)


def _shaped(raw: Input, value: object) -> object:
    if raw.dtype == "string":
        return value
    return np.array(value, raw.dtype).reshape([-1 if size is None else size for size in raw.shape])[()]


def features(recipe: Recipe) -> None:
    """Print each record's raw inputs as JSON lines. Needs no model."""
    recipe = recipe.with_settings({"keep": []})
    for table in _tables(recipe, Need("predict", frozenset(raw.name for raw in recipe.inputs))):
        for row in (row for batch in table.to_batches(1024) for row in batch.to_pylist()):
            values = {name: row[name] for name in ("source", "record", "id")}
            if row["error"] is None:
                values |= {name: row[name] for name in recipe.shown}
                values |= {raw.name: _shaped(raw, row[raw.name]) for raw in recipe.inputs if row[raw.name] is not None}
            else:
                values["error"] = row["error"]
            sys.stdout.buffer.write(rest.encode(values) + b"\n")


def request(recipe: Recipe) -> None:
    """Print the REST body for the records, ready for curl. It suits the live version, where there is one."""
    catalog = Catalog.open(recipe.settings.store, recipe.model_name)
    signatures = recipe.signatures()
    if registry.live(catalog):
        model = registry.live_model(catalog)
        recipe, signatures = recipe_of(model, recipe), {name: about.inputs for name, about in model.signatures.items()}
    inputs = frozenset(name for names in signatures.values() for name in names)
    tables = list(_tables(recipe, Need("predict", inputs, frozenset(signatures["serving_default"]))))
    if not sum(map(len, tables)):
        raise UserError(f"There is no record in {', '.join(recipe.settings.input)}.")
    table = records.stacked(tables)
    # A reply has no ids, so leaving a record out would shift every answer after it.
    if unusable := table.select(["source", "record", "error"]).drop_null()[:1].to_pylist():
        raise UserError(
            "{source}, record {record}, cannot be sent: {error}. Remove it, or use `molbeam predict`.".format(
                **unusable[0]
            )
        )
    signature = [name for name, names in signatures.items() if records.has_inputs(table, names).all()][-1]
    sys.stdout.buffer.write(rest.body(table, recipe.inputs_named(signatures[signature]), signature) + b"\n")
