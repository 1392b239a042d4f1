"""What the trainer asks of a network, and the plain one that recipes get by default."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_keras.layers import Dense, Embedding

Features = dict[str, tf.Tensor]

CATEGORY_ROWS = 1024
CATEGORY_WIDTH = 8


class Estimate(NamedTuple):
    """For each record, on the scale on which labels have mean 0 and variance 1."""

    value: tf.Tensor
    spread: tf.Tensor  # proportional to the expected error; calibration turns it into an interval
    familiar: tf.Tensor


class Network(tf.Module):
    def prepare(self, features: Features) -> Any:
        """Work that involves no weights. In training it runs in the input pipeline, beside the gradient steps."""
        return features

    def __call__(self, prepared: Any) -> Estimate:
        raise NotImplementedError

    def loss(self, prepared: Any, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The batch's loss, and its predictions."""
        estimate = self(prepared)
        return tf.reduce_mean(error_and_spread_loss(estimate.value, estimate.spread, label, 0.3)), estimate.value


def smooth_error(error: tf.Tensor, knee: float) -> tf.Tensor:
    """Squared error below the knee and absolute error above it, so that wrong labels cannot dominate."""
    return tf.sqrt(tf.square(error) + knee**2) - knee


def error_and_spread_loss(value: tf.Tensor, spread: tf.Tensor, label: tf.Tensor, knee: float) -> tf.Tensor:
    miss = tf.stop_gradient(tf.abs(value - label))
    return smooth_error(value - label, knee) + 0.02 * (miss / spread + tf.math.log(spread))


def positive_spread(logit: tf.Tensor) -> tf.Tensor:
    return tf.nn.softplus(logit) + 1e-3


def silent(units: int) -> Dense:
    """A layer that starts out adding nothing."""
    return Dense(units, kernel_initializer="zeros")


def _as_matrix(feature: tf.Tensor) -> tf.Tensor:
    return tf.reshape(feature, [-1, feature.shape[1:].num_elements()])


def numeric_matrix(features: Features) -> tf.Tensor:
    """The floating-point features of fixed size, side by side."""
    usable = [features[name] for name in sorted(features) if features[name].shape[1:].is_fully_defined()]
    nothing = tf.zeros([tf.shape(next(iter(features.values())))[0], 0])
    return tf.concat([nothing, *(_as_matrix(feature) for feature in usable if feature.dtype.is_floating)], 1)


class DenseNetwork(Network):
    """Floating-point features go in as they are. Integer features are categories, and are embedded."""

    def __init__(self, hidden_units: Sequence[int]) -> None:
        super().__init__()
        self._embeddings: dict[str, Embedding] = {}
        self._hidden = [Dense(units, "relu") for units in hidden_units]
        self._output = silent(2)

    def __call__(self, prepared: Features) -> Estimate:
        parts = [numeric_matrix(prepared)]
        for name in sorted(name for name, feature in prepared.items() if feature.dtype.is_integer):
            if name not in self._embeddings:
                self._embeddings[name] = Embedding(CATEGORY_ROWS, CATEGORY_WIDTH)
            parts.append(tf.reduce_sum(self._embeddings[name](_as_matrix(prepared[name]) % CATEGORY_ROWS), 1))
        hidden = inputs = tf.concat(parts, 1)
        for layer in self._hidden:
            hidden = layer(hidden)
        value, spread = tf.unstack(self._output(tf.concat([inputs, hidden], 1)), axis=1)
        return Estimate(value, positive_spread(spread), tf.ones_like(value, tf.bool))
