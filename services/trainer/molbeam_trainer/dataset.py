"""A data set, fetched from the store for training."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from molbeam.catalog import Catalog
from molbeam.errors import UserError
from molbeam.learning.examples import Examples, LabelScale
from molbeam.learning.transform import TRANSFORM_FOLDER
from molbeam.manifests import SPLITS, DatasetManifest
from molbeam.records import mix

HELD_OUT_RECORDS = 100_000  # of a split; more would not move a score or a quantile


class Dataset:
    """`splits` has `train` and `eval`, or `all` when the scores come from folds. `test` is never among them."""

    def __init__(self, catalog: Catalog, manifest: DatasetManifest, folder: Path) -> None:
        self.manifest, self._catalog, self._folder = manifest, catalog, folder
        catalog.download(manifest, f"{TRANSFORM_FOLDER}/", folder)
        self.transform_folder = str(folder / TRANSFORM_FOLDER)
        parts = {"all": SPLITS} if manifest.cross_validated else {"train": ("train",), "eval": ("eval",)}
        unscaled = LabelScale(manifest.settings["label_transform"])
        self.splits = {
            name: Examples(
                [path for split in splits for path in catalog.download(manifest, f"{split}/", folder)],
                sum(manifest.counts.splits[split] for split in splits),
                manifest.features,
                unscaled,
                folder,
            )
            for name, splits in parts.items()
        }
        self.scale = _label_scale(self.learned)
        self.splits = {name: replace(examples, scale=self.scale) for name, examples in self.splits.items()}

    @property
    def learned(self) -> Examples:
        return next(iter(self.splits.values()))

    def raw(self, *splits: str) -> pa.Table:
        """Raw inputs and labels, in the TFRecords' order."""
        share = HELD_OUT_RECORDS / max(self.manifest.counts.splits[split] for split in splits)
        tables = []
        for path in (
            path for split in splits for path in self._catalog.download(self.manifest, f"raw-{split}/", self._folder)
        ):
            table = pq.read_table(path)
            tables.append(table.filter(mix(mix(table["record"].to_numpy())) % 10**9 < share * 10**9))
        return pa.concat_tables(tables)

    def write_identities(self, path: Path) -> None:
        """What the model has seen, so that later versions can be compared with it on records that it has not."""
        spec = {"identity": tf.io.FixedLenFeature([], tf.int64)}
        with pq.ParquetWriter(path, pa.schema({"identity": pa.int64()}), use_dictionary=False) as writer:
            for examples in self.splits.values():
                for batch in examples.serialized(65_536):
                    writer.write_table(pa.table({"identity": np.unique(tf.io.parse_example(batch, spec)["identity"])}))


def _label_scale(examples: Examples) -> LabelScale:
    spec = {"label": tf.io.FixedLenFeature([], tf.float32)}
    sums, origin = np.zeros(2), None
    for batch in examples.serialized(16_384):
        labels = examples.scale.standardise(tf.io.parse_example(batch, spec)["label"]).numpy().astype(np.float64)
        origin = labels[0] if origin is None else origin
        sums += (labels - origin).sum(), np.square(labels - origin).sum()
    mean, square = sums / examples.count
    if square <= mean**2:
        raise UserError("Every training label is the same, so there is nothing to learn. Check --label.")
    return replace(examples.scale, mean=float(origin + mean), deviation=float(np.sqrt(square - mean**2)))
