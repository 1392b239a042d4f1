"""Gaussian-process regression on descriptors and fingerprints, which needs fewer labels than a network does."""

import numpy as np
import scipy.linalg
import scipy.optimize
import tensorflow as tf
from numpy.typing import NDArray

from molbeam.learning.network import Features
from molbeam.recipes.structures.model.environments import fingerprint
from molbeam.recipes.structures.model.graphs import Graph

MOST_EXAMPLES = 4000
_TUNING_EXAMPLES = 1200

Floats = NDArray[np.float64]
Points = tuple[tf.Tensor, tf.Tensor]


def points(features: Features, graph: Graph) -> Points:
    return tf.clip_by_value(features["descriptors"], -6.0, 6.0), fingerprint(graph)


def _kernels(left: Points, right: Points) -> list[tf.Tensor]:
    """Smooth in the descriptors at two scales, linear in them, Tanimoto on the fingerprint, and linear in it."""

    def products(one: tf.Tensor, other: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lengths = tf.reduce_sum(tf.square(one), 1)[:, None] + tf.reduce_sum(tf.square(other), 1)
        return tf.cast(tf.matmul(one, other, transpose_b=True), tf.float64), tf.cast(lengths, tf.float64)

    # Single precision is exact on the counts. The descriptors need double, since the solve magnifies rounding.
    dot, lengths = products(*(tf.cast(side[0], tf.float64) for side in (left, right)))
    size = left[0].shape[1]
    distance = tf.sqrt(tf.maximum(lengths - 2 * dot, 0) / size + 1e-12)
    shared, totals = products(left[1], right[1])
    smooth = [(1 + scale * distance) * tf.exp(-scale * distance) for scale in (0.5, 2.0)]
    return [*smooth, dot / size, shared / (totals - shared + 1e-9), shared / 100]


def _best_weights(kernels: Floats, label: Floats) -> Floats:
    """The kernels' weights and last the noise, by the marginal likelihood."""
    parts = np.concatenate([kernels, np.eye(len(label))[None]])

    def cost(logs: Floats) -> tuple[float, Floats]:
        factor = scipy.linalg.cho_factor(np.tensordot(np.exp(logs), parts, 1))
        inverse = scipy.linalg.cho_solve(factor, np.eye(len(label)))
        alpha = inverse @ label
        gradient = np.tensordot(parts, inverse - np.outer(alpha, alpha)) * np.exp(logs) / 2
        return (label @ alpha / 2 + np.log(np.diag(factor[0])).sum()) / len(label), gradient / len(label)

    bounds = [(-12.0, 5.0)] * len(kernels) + [(-8.0, 1.0)]
    found = scipy.optimize.minimize(cost, np.full(len(parts), -2.0), jac=True, bounds=bounds, options={"maxiter": 25})
    return np.exp(found.x)


class KernelModel(tf.Module):
    def __init__(self, known: tuple[NDArray[np.float32], NDArray[np.float32]], label: NDArray[np.float32]) -> None:
        super().__init__()
        self._known = tuple(tf.Variable(part, trainable=False) for part in known)
        self._label = label.astype(np.float64)
        some = np.linspace(0, len(label) - 1, min(len(label), _TUNING_EXAMPLES)).astype(np.int64)
        subset = (known[0][some], known[1][some])
        *self._weights, self._noise = _best_weights(np.stack(_kernels(subset, subset)), self._label[some]).tolist()
        self._alpha = tf.Variable(np.linalg.solve(self._noisy_covariance(), self._label), trainable=False)

    def _covariance(self, queries: Points) -> tf.Tensor:
        kernels = _kernels(queries, (self._known[0], self._known[1]))
        return tf.add_n([weight * kernel for weight, kernel in zip(self._weights, kernels, strict=True)])

    def _noisy_covariance(self) -> Floats:
        return self._covariance((self._known[0], self._known[1])).numpy() + self._noise * np.eye(len(self._label))

    def __call__(self, queries: Points) -> tf.Tensor:
        return tf.cast(tf.linalg.matvec(self._covariance(queries), self._alpha), tf.float32)

    def out_of_fold(self, fold: NDArray[np.int64]) -> Floats:
        covariance, predicted = self._noisy_covariance(), np.zeros(len(fold))
        for inside in (fold == number for number in np.unique(fold)):
            alpha = np.linalg.solve(covariance[np.ix_(~inside, ~inside)], self._label[~inside])
            predicted[inside] = covariance[np.ix_(inside, ~inside)] @ alpha
        return predicted
