"""A set of TFRecord examples, streamed through `tf.data`."""

import math
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from molbeam.learning.network import Features

# These travel beside the features, and no network sees them.
EXTRAS = ("label", "split_key", "identity", "in_domain")
_SHUFFLE_BYTES = 128 << 20
_FILES_MIXED = 64


@dataclass(frozen=True)
class LabelScale:
    """Maps labels to the scale that networks learn on, and back."""

    transform: Literal["none", "log10"]
    mean: float = 0.0
    deviation: float = 1.0

    def standardise(self, label: Any) -> tf.Tensor:
        label = tf.cast(label, tf.float64)
        label = tf.math.log(label) / math.log(10) if self.transform == "log10" else label
        return tf.cast((label - self.mean) / self.deviation, tf.float32)

    def restore(self, value: Any) -> tf.Tensor:
        label = tf.cast(value, tf.float64) * self.deviation + self.mean
        return tf.cast(tf.exp(label * math.log(10)) if self.transform == "log10" else label, tf.float32)


@dataclass(frozen=True)
class Examples:
    files: Sequence[Path]
    count: int
    layout: Mapping[str, tuple[str, Sequence[int | None]]]
    scale: LabelScale
    folder: Path  # for subsets

    def parse(self, serialized: tf.Tensor) -> tuple[Features, Features]:
        """The features, with ragged ones padded, and the extras, with the label standardised."""
        spec = {
            name: tf.io.RaggedFeature(tf.as_dtype(dtype)) if None in shape else tf.io.FixedLenFeature(shape, dtype)
            for name, (dtype, shape) in self.layout.items()
        }
        features = tf.io.parse_example(serialized, spec)
        for name, (_, shape) in self.layout.items():
            if None in shape:
                flat, row = features[name].to_tensor(), [size for size in shape if size is not None]
                rows = tf.shape(flat)[1] // math.prod(row)
                flat = tf.pad(flat, [[0, 0], [0, tf.maximum(1 - rows, 0) * math.prod(row)]])
                features[name] = tf.reshape(flat, [tf.shape(flat)[0], tf.maximum(rows, 1), *row])
        extras = {name: features.pop(name) for name in EXTRAS}
        return features, extras | {"label": self.scale.standardise(extras["label"])}

    def serialized(self, size: int) -> tf.data.Dataset:
        return tf.data.TFRecordDataset(tf.constant(list(map(str, self.files)), tf.string)).batch(size)

    def batches(self, size: int = 256) -> tf.data.Dataset:
        """One pass, in input order."""
        return self.serialized(size).map(self.parse)

    def shuffled(self, size: int, seed: int, skipped: int) -> tf.data.Dataset:
        """Endless serialized batches. The same seed gives the same ones, so training can resume after `skipped`."""
        record_bytes = sum(file.stat().st_size for file in self.files) / self.count
        files = tf.data.Dataset.from_tensor_slices(list(map(str, self.files))).shuffle(len(self.files), seed)
        records = files.interleave(tf.data.TFRecordDataset, cycle_length=_FILES_MIXED, block_length=16)
        buffer = min(self.count, int(_SHUFFLE_BYTES / (record_bytes + 500)))
        return records.shuffle(buffer, seed).repeat().batch(size).skip(skipped)

    def columns(self, pick: Callable[[Features, Features], Any]) -> Any:
        """What `pick` makes of each batch's features and extras, joined into NumPy arrays."""
        return join(self.batches(512).map(pick).as_numpy_iterator())

    def select(self, mask: NDArray[np.bool_]) -> "Examples":
        if mask.all():
            return self
        path = self.folder / f"subset-{secrets.token_hex(8)}.tfrecord"
        with tf.io.TFRecordWriter(str(path)) as writer:
            for start, batch in zip(range(0, self.count, 4096), self.serialized(4096), strict=True):
                for record in batch.numpy()[mask[start : start + 4096]]:
                    writer.write(record)
        return replace(self, files=[path], count=int(mask.sum()))

    def sample(self, most: int) -> "Examples":
        """At most this many, evenly spaced."""
        mask = np.zeros(self.count, bool)
        mask[np.linspace(0, self.count - 1, min(most, self.count)).astype(np.int64)] = True
        return self.select(mask)


def join(batches: Iterator[Any] | Sequence[Any]) -> Any:
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches)
