"""Applying the fitted transform to each shard, and writing its TFRecords, raw rows and rejects to the store."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf
from tfx_bsl.coders.example_coder import RecordBatchToExamples

from molbeam import records
from molbeam.catalog import Attempt
from molbeam.files import temporary_folder
from molbeam.formats.output import json_lines
from molbeam.learning.transform import TRANSFORM_FOLDER, load_layer, tensor_spec
from molbeam.manifests import SPLITS, StoredFile
from molbeam.pipelines.runner import Runner, explained
from molbeam.pipelines.scratch import Scratch
from molbeam.pipelines.shards import Shard
from molbeam.recipes import Input, Recipe
from molbeam_preprocessor import accounting
from molbeam_preprocessor.analysis import as_lists, fixed_inputs

Layout = dict[str, tuple[str, list[int | None]]]

_ROWS_AT_ONCE = 16_384
_loading = threading.Lock()
# Each write releases the interpreter for a microsecond, so two threads at once would do little but swap it.
_writing = threading.Lock()


@functools.lru_cache(maxsize=1)
def _transform(folder: str, inputs: tuple[Input, ...]) -> Callable[..., Any]:
    layer = load_layer(folder)
    traced = tf.function(layer, autograph=False).get_concrete_function({raw.name: tensor_spec(raw) for raw in inputs})
    traced.layer = layer  # its lookup tables must live as long as the function
    return traced


@dataclass(frozen=True)
class _Writer:
    recipe: Recipe
    scratch: Scratch
    attempt: Attempt
    splits_kept_raw: tuple[str, ...]

    def write(self, shard: Shard) -> None:
        table = shard.load(self.scratch)
        split_of = accounting.splits(self.recipe, table)
        layout: Layout = {}
        with temporary_folder() as folder:
            for split in SPLITS:
                if len(rows := table.filter(pc.equal(split_of, split))):
                    layout = self._write_split(rows, split, folder, shard.name)
            rejects = table.select(["source", "record", "id"])
            rejects = rejects.append_column("reason", records.rejection(table, self.recipe.settings.label_transform))
            if len(rejects := rejects.drop_null()):
                (folder / "rejects").mkdir()
                (folder / f"rejects/{shard.name}.jsonl").write_bytes(json_lines(rejects))
            files = self.attempt.catalog.upload_folder(self.attempt.prefix, folder)
        written = {name: file.model_dump() for name, file in files.items()}
        self.scratch.write_json(f"{shard.name}.written", {"files": written, "layout": layout})

    def _write_split(self, rows: pa.Table, split: str, folder: Path, name: str) -> Layout:
        def path(kind: str, suffix: str) -> Path:
            (folder / kind).mkdir(parents=True, exist_ok=True)
            return folder / kind / f"{name}.{suffix}"

        with tf.io.TFRecordWriter(str(path(split, "tfrecord"))) as writer:
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                batch, layout = self._examples(rows.slice(start, _ROWS_AT_ONCE))
                examples = RecordBatchToExamples(batch)
                with _writing:
                    for example in examples:
                        writer.write(example)
        if split in self.splits_kept_raw:
            columns = ["source", "record", "id", "label", "split_key", "identity", *self.recipe.shown]
            raw_rows = rows.select([*columns, *(raw.name for raw in self.recipe.inputs)])
            pq.write_table(raw_rows, path(f"raw-{split}", "parquet"), compression="zstd")
        for suffix, content in self.recipe.exports(split, rows).items():
            path(f"export/{split}", suffix).write_bytes(content)
        return layout

    def _examples(self, rows: pa.Table) -> tuple[pa.RecordBatch, Layout]:
        fixed = tuple(fixed_inputs(self.recipe))
        with _loading:
            transform = _transform(self.scratch.path(TRANSFORM_FOLDER), fixed)
        outputs = transform({name: tf.constant(tensor) for name, tensor in records.tensors(rows, fixed).items()})
        outputs["label"] = tf.constant(rows["label"].to_numpy().astype("float32"))
        outputs |= {name: tf.constant(rows[name].to_numpy()) for name in ("split_key", "identity")}
        columns = {name: as_lists(output.numpy()) for name, output in outputs.items()}
        layout: Layout = {name: (output.dtype.name, output.shape.as_list()[1:]) for name, output in outputs.items()}
        for raw in self.recipe.inputs:
            if raw.is_ragged:
                columns[raw.name], layout[raw.name] = rows[raw.name].combine_chunks(), (raw.dtype, list(raw.shape))
        return pa.record_batch(dict(sorted(columns.items()))), layout


def write_dataset(
    runner: Runner, scratch: Scratch, recipe: Recipe, shards: Sequence[Shard], attempt: Attempt, cross_validated: bool
) -> tuple[dict[str, StoredFile], Layout]:
    writer = _Writer(recipe, scratch, attempt, SPLITS if cross_validated else SPLITS[1:])
    # Threads, since TensorFlow and tfx-bsl release the interpreter and a new process would import them again.
    with runner.pipeline("multi_threading", len(shards) // 8) as pipeline:
        _ = pipeline | "Shards" >> beam.Create(shards) | "Transform and write" >> beam.Map(explained(writer.write))
    files: dict[str, StoredFile] = {}
    layout: Layout = {}
    for shard in shards:
        written = scratch.read_json(f"{shard.name}.written")
        files |= {name: StoredFile(**file) for name, file in written["files"].items()}
        layout = layout or written["layout"]
    return files, layout
