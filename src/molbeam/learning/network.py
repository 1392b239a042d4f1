"""What the trainer asks of a network, and the plain one that recipes get by default."""

from collections.abc import Sequence
from itertools import pairwise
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
        raise NotImplementedError


def smooth_error(error: tf.Tensor, knee: float) -> tf.Tensor:
    """Squared error below the knee and absolute error above it, so that wrong labels cannot dominate."""
    return tf.sqrt(tf.square(error) + knee**2) - knee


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


class Members(tf.Module):
    """Several independent perceptrons, run as one batched product. Their mean is steadier than any of them."""

    def __init__(self, count: int, inputs: int, hidden_units: Sequence[int], outputs: int) -> None:
        super().__init__()
        shapes = list(pairwise([inputs, *hidden_units]))
        self._weights = [tf.Variable(tf.random.normal([count, *shape], stddev=shape[0] ** -0.5)) for shape in shapes]
        self._biases = [tf.Variable(tf.zeros([count, 1, units])) for units in (*hidden_units, outputs)]
        self._output = tf.Variable(tf.zeros([count, hidden_units[-1], outputs]))

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        """From [records, inputs] to [members, records, outputs]."""
        hidden = inputs[None]
        for weight, bias in zip(self._weights, self._biases, strict=False):
            hidden = tf.nn.relu(hidden @ weight + bias)
        return hidden @ self._output + self._biases[-1]


def ensemble_estimate(outputs: tf.Tensor) -> Estimate:
    """From each member's value and spread logit, as [members, records, 2]."""
    value, spread = tf.unstack(tf.reduce_mean(outputs, 0), 2, axis=1)
    return Estimate(value, positive_spread(spread), tf.ones_like(value, tf.bool))


def ensemble_loss(outputs: tf.Tensor, label: tf.Tensor, knee: float) -> tf.Tensor:
    """Each member learns by itself, for each record."""
    value, logit = tf.unstack(outputs, 2, axis=2)
    miss, spread = tf.stop_gradient(tf.abs(value - label)), positive_spread(logit)
    return tf.reduce_mean(smooth_error(value - label, knee) + 0.02 * (miss / spread + tf.math.log(spread)), 0)


class DenseNetwork(Network):
    """Floating-point features go in as they are. Integer features are categories, and are embedded."""

    def __init__(self, hidden_units: Sequence[int], members: int = 4, knee: float = 1.0) -> None:
        super().__init__()
        self._hidden_units, self._count, self._knee = tuple(hidden_units), members, knee
        self._embeddings: dict[str, Embedding] = {}
        self._members: Members | None = None

    def _outputs(self, features: Features) -> tf.Tensor:
        parts = [numeric_matrix(features)]
        for name in sorted(name for name, feature in features.items() if feature.dtype.is_integer):
            if name not in self._embeddings:
                self._embeddings[name] = Embedding(CATEGORY_ROWS, CATEGORY_WIDTH)
            parts.append(tf.reduce_sum(self._embeddings[name](_as_matrix(features[name]) % CATEGORY_ROWS), 1))
        inputs = tf.concat(parts, 1)
        if self._members is None:
            self._members = Members(self._count, inputs.shape[1], self._hidden_units, 2)
        return self._members(inputs)

    def __call__(self, prepared: Features) -> Estimate:
        return ensemble_estimate(self._outputs(prepared))

    def loss(self, prepared: Features, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = self._outputs(prepared)
        return tf.reduce_mean(ensemble_loss(outputs, label, self._knee)), ensemble_estimate(outputs).value
