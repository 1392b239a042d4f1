"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight matrix's gradient covariance.

On the small networks that molbeam trains, it reaches a given error in far fewer steps than Adam, at little extra cost
for each.
"""

from collections.abc import Sequence

import tensorflow as tf

MOMENTUM = 0.95
VARIANCE_DECAY = 0.99
STEPS_PER_BASIS = 20
LARGEST_ROTATED_SIDE = 256  # beyond this the eigenvectors cost more than they save


def _state(initial: tf.Tensor) -> tf.Variable:
    return tf.Variable(initial, trainable=False)


def _is_matrix(variable: tf.Variable) -> bool:
    """Or a stack of matrices, one for each member of an ensemble."""
    return variable.shape.rank >= 2 and variable.shape[-2] > 1


class _Moments(tf.Module):
    """Adam's running averages for one variable, and the bases of a matrix's two sides."""

    def __init__(self, variable: tf.Variable) -> None:
        super().__init__()
        self.mean = _state(tf.zeros_like(variable))
        self.variance = _state(tf.zeros_like(variable))
        rotated = _is_matrix(variable) and max(variable.shape) <= LARGEST_ROTATED_SIDE
        sides = list(variable.shape[-2:]) if rotated else []
        self.bases = [_state(tf.eye(side, batch_shape=variable.shape[:-2])) for side in sides]
        self.covariances = [_state(tf.zeros_like(basis)) for basis in self.bases]

    def direction(self, gradient: tf.Tensor) -> tf.Tensor:
        mean = self.mean.assign_add((1 - MOMENTUM) * (gradient - self.mean))
        if self.bases:
            left, right = self.bases
            outer = (tf.matmul(gradient, gradient, transpose_b=True), tf.matmul(gradient, gradient, transpose_a=True))
            for covariance, product in zip(self.covariances, outer, strict=True):
                covariance.assign_add(product)
            gradient, mean = (tf.matmul(left, matrix, transpose_a=True) @ right for matrix in (gradient, mean))
        variance = self.variance.assign_add((1 - VARIANCE_DECAY) * (tf.square(gradient) - self.variance))
        step = mean * tf.math.rsqrt(variance + 1e-16)
        return tf.matmul(left @ step, right, transpose_b=True) if self.bases else step

    def refresh_bases(self) -> None:
        for covariance, basis in zip(self.covariances, self.bases, strict=True):
            scaled = tf.cast(covariance / (tf.linalg.trace(covariance)[..., None, None] + 1e-30), tf.float64)
            basis.assign(tf.cast(tf.linalg.eigh(scaled)[1], tf.float32))
            covariance.assign(covariance * VARIANCE_DECAY**STEPS_PER_BASIS)


class Soap(tf.Module):
    """Call `apply` on every step, and `refresh_bases` after every `STEPS_PER_BASIS` steps."""

    def __init__(self, variables: Sequence[tf.Variable], weight_decay: float) -> None:
        super().__init__()
        self._moments = [_Moments(variable) for variable in variables]
        self._weight_decay = weight_decay

    def apply(self, gradients: Sequence[tf.Tensor | None], variables: Sequence[tf.Variable], rate: tf.Tensor) -> None:
        dense = [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
        clipped, _ = tf.clip_by_global_norm(dense, 1.0)
        for moments, gradient, variable in zip(self._moments, clipped, variables, strict=True):
            if gradient is not None:
                step = moments.direction(gradient)
                if _is_matrix(variable):
                    step += self._weight_decay * variable
                variable.assign_sub(rate * step)

    @tf.function(autograph=False)
    def refresh_bases(self) -> None:
        for moments in self._moments:
            moments.refresh_bases()
