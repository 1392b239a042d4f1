"""Fitting the transform on the training split, with tf.Transform."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
import tensorflow_transform.beam as tft_beam
from numpy.typing import NDArray
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.tfxio.tensor_adapter import TensorAdapterConfig

from molbeam.learning.transform import TRANSFORM_FOLDER, with_domain_check
from molbeam.pipelines.runner import Runner, explained
from molbeam.pipelines.scratch import Scratch
from molbeam.pipelines.shards import Shard
from molbeam.recipes import Input, Recipe
from molbeam_preprocessor import accounting


def fixed_inputs(recipe: Recipe) -> list[Input]:
    return [raw for raw in recipe.inputs if not raw.is_ragged]


def as_lists(tensor: NDArray[np.generic]) -> pa.Array:
    """One list for each record, which is how tfx-bsl takes every column."""
    flat = tensor.reshape(-1)
    values = pa.array(flat, pa.large_binary()) if flat.dtype == object else pa.array(flat)
    return pa.LargeListArray.from_arrays(np.arange(len(tensor) + 1) * int(np.prod(tensor.shape[1:])), values)


def _adapter(inputs: Sequence[Input]) -> TensorAdapterConfig:
    representations = {raw.name: schema_pb2.TensorRepresentation() for raw in inputs}
    for raw in inputs:
        dense = representations[raw.name].dense_tensor
        dense.column_name = raw.name
        dense.shape.dim.extend(schema_pb2.FixedShape.Dim(size=size) for size in raw.shape)
    empty = {raw.name: np.zeros(0, object if raw.dtype == "string" else raw.dtype) for raw in inputs}
    return TensorAdapterConfig(
        pa.schema({name: as_lists(tensor).type for name, tensor in empty.items()}), representations
    )


def _training_batches(shard: Shard, recipe: Recipe, scratch: Scratch) -> Iterator[pa.RecordBatch]:
    table = shard.load(scratch)
    table = table.filter(pc.equal(accounting.splits(recipe, table), "train"))
    yield pa.record_batch({raw.name: as_lists(raw.tensor(table)) for raw in fixed_inputs(recipe)})


def fit_transform(runner: Runner, scratch: Scratch, recipe: Recipe, shards: Sequence[Shard]) -> None:
    """Leaves the fitted transform in scratch."""
    with_training = [shard for shard in shards if shard.summary["splits"].get("train")]
    # Locally one worker does this, so that sums and quantile sketches merge in one order and runs repeat exactly.
    with runner.pipeline("in_memory", 1) as pipeline, tft_beam.Context(temp_dir=scratch.path("analysis")):
        batches = (
            pipeline
            | "Shards" >> beam.Create(with_training, reshuffle=not runner.is_local)
            | "Training rows" >> beam.FlatMap(explained(_training_batches), recipe, scratch)
        )
        _ = (
            (batches, _adapter(fixed_inputs(recipe)))
            | "Analyse" >> tft_beam.AnalyzeDataset(with_domain_check(recipe.preprocessing_fn))
            | "Write transform" >> tft_beam.WriteTransformFn(scratch.path(TRANSFORM_FOLDER))
        )


def copy_transform(scratch: Scratch, folder: Path) -> None:
    root = scratch.path(TRANSFORM_FOLDER)
    for parent, _, names in tf.io.gfile.walk(root):
        target = folder / TRANSFORM_FOLDER / parent.removeprefix(root).strip("/")
        target.mkdir(parents=True, exist_ok=True)
        for name in names:
            tf.io.gfile.copy(f"{parent.rstrip('/')}/{name}", str(target / name))
