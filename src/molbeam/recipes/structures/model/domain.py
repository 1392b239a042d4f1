"""How far to trust a prediction: the width of its interval, and whether the molecule is in the domain at all."""

from typing import Any

import numpy as np
import scipy.optimize
import tensorflow as tf
from numpy.typing import NDArray

from molbeam.learning.examples import Examples, join
from molbeam.learning.network import Features
from molbeam.recipes.structures.model.environments import RADII, Census, present
from molbeam.recipes.structures.model.geometry import Geometry
from molbeam.recipes.structures.model.graphs import BOND_TYPES, ELEMENTS, Graph, heavy_graph
from molbeam.recipes.structures.model.network import Batch, prepare_batch

FAMILIAR_SHARE = 0.95  # of held-out molecules
SIZE_MARGIN = 1.25
LENGTH_TOLERANCE = 0.25  # of the mean length of such a bond in training
SHORTEST_CONTACT_ANGSTROM = 1.0
NARROWEST_ANGLE = np.radians(40)
_BOND_KINDS = ELEMENTS * ELEMENTS * BOND_TYPES
_LEAST_NOVELTY_WEIGHT = 0.03  # an interval widens for the unfamiliar even where few labels fail to show that it should
_NOVELTY = slice(0, 2 * RADII)


def take_census(examples: Examples, uses_geometry: bool) -> Census:
    def environments_of(features: Features, _: Features) -> tf.Tensor:
        return present(heavy_graph(features, uses_geometry))

    tallies = [
        np.unique(keys, return_counts=True) for keys in examples.batches(4096).map(environments_of).as_numpy_iterator()
    ]
    keys, counts = join(tallies)
    distinct, place = np.unique(keys, return_inverse=True)
    return Census(distinct, np.bincount(place, counts).astype(np.int64))


def _size(graph: Graph) -> tf.Tensor:
    return graph.per_molecule(tf.ones_like(graph.molecule, tf.float32))


def signs(census: Census, graph: Graph) -> tf.Tensor:
    """What the error may depend on: novelty as a total and as a share, at each radius, and then size."""
    novelty, size = census.novelty(graph), tf.maximum(_size(graph), 1.0)[:, None]
    return tf.concat([tf.math.log1p(novelty), 3 * novelty / size, tf.math.log(size)], 1)


def _bond_kind(graph: Graph) -> tf.Tensor:
    element = tf.minimum(graph.atoms[:, 0], ELEMENTS - 1)
    pair = tf.gather(element, graph.source) * ELEMENTS + tf.gather(element, graph.target)
    return pair * BOND_TYPES + tf.minimum(graph.bond[:, 0], BOND_TYPES - 1)


def _none(graph: Graph, faults: tf.Tensor, atom: tf.Tensor | None = None) -> tf.Tensor:
    return tf.equal(graph.per_molecule(tf.cast(faults, tf.int32), atom), 0)


def has_shape(graph: Graph, features: Features) -> tf.Tensor:
    """False for a sketch or a molecule without its hydrogens, which a direct caller can send past the reader."""
    element, hydrogens = graph.atoms[:, 0], graph.atoms[:, 2]
    all_drawn = graph.per_molecule(hydrogens - tf.cast(tf.equal(element, 1), tf.int32)) <= 0
    height = tf.gather_nd(features["coordinates"][:, :, 2], tf.where(features["atoms"][:, :, 0] > 0))
    is_flat = _none(graph, tf.not_equal(tf.gather(height, graph.source), tf.gather(height, graph.target)), graph.source)
    tetrahedral = tf.equal(graph.degree, 4) & (tf.equal(element, 6) | tf.equal(element, 7))
    return all_drawn & (~is_flat | _none(graph, tetrahedral))


class Bounds(tf.Module):
    """The elements, sizes and bond lengths that training saw."""

    def __init__(self, examples: Examples, uses_geometry: bool) -> None:
        super().__init__()

        def tally(features: Features, _: Features) -> tuple[tf.Tensor, ...]:
            batch = prepare_batch(features, uses_geometry)
            graph = batch.drawn[0] if batch.drawn else batch.heavy
            length = batch.drawn[2].length if batch.drawn else tf.zeros_like(graph.source, tf.float32)
            sums = (
                tf.math.unsorted_segment_sum(value, _bond_kind(graph), _BOND_KINDS)
                for value in (length, tf.ones_like(length))
            )
            return tf.reduce_sum(tf.one_hot(graph.atoms[:, 0], ELEMENTS), 0), *sums, tf.reduce_max(_size(batch.heavy))

        totals: list[Any] = [0.0, 0.0, 0.0]
        self._largest = 0.0
        for *sums, largest in examples.batches().map(tally).as_numpy_iterator():
            totals = [total + part.astype(np.float64) for total, part in zip(totals, sums, strict=True)]
            self._largest = max(self._largest, float(largest))
        self._elements = tf.Variable(np.append(totals[0] > 0, False), trainable=False)
        lengths = totals[1] / np.maximum(totals[2], 1) if uses_geometry else np.zeros(1)
        self._lengths = tf.Variable(lengths.astype(np.float32), trainable=False)

    def __call__(self, batch: Batch) -> tf.Tensor:
        heavy, size = batch.heavy, _size(batch.heavy)
        known = _none(heavy, ~tf.gather(self._elements, tf.minimum(heavy.atoms[:, 0], ELEMENTS)))
        inside = known & (size > 0) & (size <= SIZE_MARGIN * self._largest)
        return inside & self._is_possible(batch.drawn[0], batch.drawn[2]) if batch.drawn else inside

    def _is_possible(self, graph: Graph, shape: Geometry) -> tf.Tensor:
        usual = tf.gather(self._lengths, _bond_kind(graph))  # zero for a kind of bond that training never saw
        return (
            _none(graph, ~(tf.abs(shape.length - usual) <= LENGTH_TOLERANCE * usual), graph.source)
            & _none(graph, shape.angle < NARROWEST_ANGLE, tf.gather(graph.source, shape.angle_edges[0]))
            & _none(graph, shape.distance < SHORTEST_CONTACT_ANGSTROM, shape.pair_atoms[0])
        )


class ErrorModel:
    """The expected error, log-linear in a few signs. Its few parameters cannot spoil the later calibration."""

    def __init__(self, held_out_signs: NDArray[np.float32], error: NDArray[np.float32]) -> None:
        self._centre = held_out_signs.mean(0)
        centred, miss = (
            (held_out_signs - self._centre).astype(np.float64),
            np.abs(error) / (np.abs(error).mean() + 1e-12),
        )

        def cost(weights: NDArray[np.float64]) -> float:
            log_spread = centred @ weights[1:] + weights[0]
            return np.mean(miss * np.exp(-log_spread) + log_spread) + 5 * np.square(weights[1:]).sum() / len(miss)

        bounds: list[tuple[float, float]] = [(-3, 3)] * (1 + centred.shape[1])
        bounds[1 : 1 + _NOVELTY.stop] = [(_LEAST_NOVELTY_WEIGHT, 3)] * _NOVELTY.stop
        self._weights = scipy.optimize.minimize(cost, np.zeros(len(bounds)), bounds=bounds).x[1:].astype(np.float32)
        self._strangest = float(np.quantile(self._strangeness(held_out_signs), FAMILIAR_SHARE, method="higher"))

    def _strangeness(self, values: Any) -> tf.Tensor:
        return tf.linalg.matvec(values[:, _NOVELTY], self._weights[_NOVELTY])

    def __call__(self, values: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """The spread, and whether the molecule is as familiar as nearly all held-out ones were."""
        spread = tf.exp(tf.clip_by_value(tf.linalg.matvec(values - self._centre, self._weights), -5.0, 5.0))
        return spread, self._strangeness(values) <= self._strangest
