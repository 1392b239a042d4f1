"""The served model: networks and perhaps a kernel model, blended, with the error model and the domain check."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from molbeam.learning.network import Estimate, Features, Network
from molbeam.recipes.structures.model import domain, kernel
from molbeam.recipes.structures.model.environments import Census
from molbeam.recipes.structures.model.network import prepare_batch


def with_surprise(signs: Any, surprise: Any) -> tf.Tensor:
    return tf.concat([signs, tf.math.log1p(surprise)[:, None]], 1)


class Ensemble(Network):
    def __init__(
        self,
        networks: Sequence[Network],
        uses_geometry: bool,
        kernel_model: kernel.KernelModel | None,
        kernel_share: float,
        census: Census,
        bounds: domain.Bounds,
        errors: domain.ErrorModel,
    ) -> None:
        super().__init__()
        self._networks, self._uses_geometry = list(networks), uses_geometry
        self._kernel, self._kernel_share = kernel_model if kernel_share else None, kernel_share
        self._census, self._bounds, self._errors = census, bounds, errors

    def __call__(self, prepared: Features) -> Estimate:
        batch = prepare_batch(prepared, self._uses_geometry)
        estimates = [network(batch) for network in self._networks]
        value, surprise = (tf.add_n([estimate[part] for estimate in estimates]) / len(estimates) for part in (0, 1))
        if self._kernel is not None:
            value += self._kernel_share * (self._kernel(kernel.points(prepared, batch.heavy)) - value)
        if batch.drawn:
            value = tf.where(domain.has_shape(batch.drawn[0], prepared), value, float("nan"))
        spread, familiar = self._errors(with_surprise(domain.signs(self._census, batch.heavy), surprise))
        return Estimate(value, spread, familiar & self._bounds(batch))
