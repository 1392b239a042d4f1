"""Scoring held-out records, and the baselines that the scores stand beside."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from numpy.typing import NDArray

from molbeam import records
from molbeam.learning.examples import join
from molbeam.learning.network import Features
from molbeam.learning.saved_model import LoadedModel
from molbeam.learning.training import OutOfFold
from molbeam.learning.transform import apply_layer, load_layer
from molbeam.manifests import Scores
from molbeam.recipes import Input, Recipe
from molbeam.scores import Scorer
from molbeam_trainer.dataset import Dataset

_BASELINE_EXAMPLES = 200_000


def with_answers(table: pa.Table, answers: dict[str, Any]) -> pa.Table:
    for name in records.ANSWER:
        table = table.append_column(name, pa.array(np.asarray(answers[name])))
    return table


def served_answers(
    model: LoadedModel, signature: str, inputs: Sequence[Input], table: pa.Table
) -> dict[str, NDArray[Any]]:
    return join([model.run(signature, records.tensors(batch, inputs)) for batch in records.batches(table, inputs)])


def score(table: pa.Table, predicted: NDArray[Any] | None = None) -> Scores:
    """Of the table's own answers, or of other predictions for its labels."""
    actual, group = table["label"].to_numpy(), table["split_key"].to_numpy()
    if predicted is not None:
        return Scorer().add(actual, predicted.astype(np.float64), group).scores()
    bounds = table["lower"].to_numpy(), table["upper"].to_numpy()
    return Scorer().add(actual, table["prediction"].to_numpy(), group, bounds).scores()


def _ridge(features: NDArray[Any], label: NDArray[Any], queries: NDArray[Any]) -> NDArray[Any]:
    """The slight penalty only keeps features that are rare or redundant from blowing up."""
    centre, spread = features.mean(0, dtype=np.float64), features.std(0, dtype=np.float64) + 1e-9
    scaled = (features - centre) / spread
    weights = np.linalg.solve(scaled.T @ scaled + np.eye(len(centre)), scaled.T @ (label - label.mean()))
    return (queries - centre) / spread @ weights + label.mean()


def baselines(recipe: Recipe, dataset: Dataset, held_out: pa.Table, folds: OutOfFold | None) -> dict[str, NDArray[Any]]:
    """The mean's and a linear fit's predictions for the held-out records, from the same training records."""

    def pick(features: Features, extras: Features) -> tuple[tf.Tensor, tf.Tensor]:
        return recipe.baseline_features(features), extras["label"]

    features, label = dataset.learned.sample(_BASELINE_EXAMPLES).columns(pick)
    mean, linear = np.zeros((2, len(held_out)))
    if folds:
        features, label = features[folds.rows], label[folds.rows]
        for inside in (folds.fold == number for number in np.unique(folds.fold)):
            mean[inside], linear[inside] = (
                label[~inside].mean(),
                _ridge(features[~inside], label[~inside], features[inside]),
            )
    else:
        transform = load_layer(dataset.transform_folder)

        @tf.function(autograph=False, reduce_retracing=True)
        def held_out_features(inputs: Features) -> tf.Tensor:
            return recipe.baseline_features(apply_layer(transform, recipe.inputs, inputs)[0])

        batches = records.batches(held_out, recipe.inputs)
        linear = _ridge(
            features, label, join([held_out_features(records.tensors(batch, recipe.inputs)) for batch in batches])
        )
    return {"mean": dataset.scale.restore(mean).numpy(), "linear": dataset.scale.restore(linear).numpy()}
