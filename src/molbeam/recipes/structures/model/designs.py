"""Choosing a design by short trials: a sum over atoms or not, and with or without geometry."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molbeam.learning.examples import Examples
from molbeam.learning.network import Features
from molbeam.learning.training import Schedule, Training
from molbeam.recipes.structures.model import graphs, kernel
from molbeam.recipes.structures.model.network import MoleculeNetwork

TRIAL_EXAMPLES = 3000
TRIAL_VISITS = 24_000
GEOMETRY_GAIN = 0.1  # it must cut the error by this share, and beyond noise
GEOMETRY_BEYOND_Z = 2.0


@dataclass(frozen=True)
class Design:
    hidden_units: tuple[int, ...]
    pooled: bool = False
    uses_geometry: bool = False

    def __call__(self) -> MoleculeNetwork:
        return MoleculeNetwork(self.hidden_units, self.pooled, self.uses_geometry)

    def schedule(self, training: Training, examples: Examples, visits: int, most_epochs: int) -> Schedule:
        return Schedule.for_size(
            examples.count, training.settings, visits=visits, batch_size=32, most_epochs=most_epochs, weight_decay=0.03
        )


def labels(examples: Examples) -> NDArray[np.float32]:
    return examples.columns(lambda _, extras: extras["label"])


def kernel_points(examples: Examples) -> Any:
    def pick(features: Features, _: Features) -> kernel.Points:
        return kernel.points(features, graphs.heavy_graph(features))

    return examples.columns(pick)


def fit_kernel(examples: Examples) -> kernel.KernelModel:
    some = examples.sample(kernel.MOST_EXAMPLES)
    return kernel.KernelModel(kernel_points(some), labels(some))


class Trials:
    """Each design trains briefly on the same examples, and is judged on the same others."""

    def __init__(self, training: Training, learning: Examples, judging: Examples) -> None:
        self._training = training
        self._learning, self._judging = learning.sample(TRIAL_EXAMPLES), judging.sample(TRIAL_EXAMPLES)
        self._label = labels(self._judging)
        self._errors: dict[Design, NDArray[np.float32]] = {}

    def errors(self, design: Design) -> NDArray[np.float32]:
        if design not in self._errors:
            name = "trial of " + (
                "geometry" if design.uses_geometry else "a pooled readout" if design.pooled else "a sum"
            )
            schedule = design.schedule(self._training, self._learning, TRIAL_VISITS, 40)
            schedule = replace(schedule, epochs=min(schedule.epochs, math.ceil(TRIAL_VISITS / self._learning.count)))
            network = self._training.train(name, design, self._learning, schedule)
            self._errors[design] = self._training.estimate(network, self._judging).value - self._label
        return self._errors[design]

    def best_graph_design(self) -> Design:
        summed = Design(tuple(self._training.settings.hidden_units))
        return min((summed, replace(summed, pooled=True)), key=lambda design: np.abs(self.errors(design)).mean())

    def geometry_wins(self, graph_design: Design) -> tuple[bool, str]:
        """Against the best that the graph can do: its network, the kernel model, or the two averaged."""
        from_kernel = fit_kernel(self._learning)(kernel_points(self._judging)).numpy() - self._label
        from_network = self.errors(graph_design)
        flat = min(map(np.abs, (from_network, from_kernel, (from_network + from_kernel) / 2)), key=np.mean)
        solid = np.abs(self.errors(replace(graph_design, uses_geometry=True)))
        gain = flat - solid
        is_clear = gain.mean() > max(GEOMETRY_GAIN * flat.mean(), GEOMETRY_BEYOND_Z * gain.std() / math.sqrt(len(gain)))
        unit = self._judging.scale.deviation
        return is_clear, f"in a short trial, MAE {solid.mean() * unit:.3g} with it and {flat.mean() * unit:.3g} without"
