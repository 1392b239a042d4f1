"""Each atom's surroundings as a hash, computed in the graph: the basis of the fingerprint and of novelty."""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from molbeam.recipes.structures.model.graphs import Graph

RADII = 3  # the atom itself, then one and two bonds out
FINGERPRINT_SIZE = 2048
_PRIME = 2**31 - 1


def _scramble(value: tf.Tensor) -> tf.Tensor:
    value = (value % _PRIME * 48271 + 11) % _PRIME
    return (value * value % _PRIME * 16807 + value) % _PRIME


def environments(graph: Graph) -> tf.Tensor:
    """[atoms, RADII]."""
    element, charge, hydrogens, aromatic, ring = tf.unstack(tf.cast(graph.atoms, tf.int64), 5, axis=1)
    kind = (((element * 16 + charge + 8) * 8 + hydrogens) * 2 + aromatic) * 8 + tf.minimum(ring, 7)
    layers = [_scramble(kind * 16 + tf.cast(graph.degree, tf.int64))]
    for _ in range(RADII - 1):
        arriving = _scramble(tf.gather(layers[-1], graph.target) * 8 + tf.cast(graph.bond[:, 0], tf.int64))
        layers.append(_scramble(layers[-1] * 3 + tf.math.unsorted_segment_sum(arriving, graph.source, graph.size)))
    return tf.stack(layers, 1)


def fingerprint(graph: Graph) -> tf.Tensor:
    """[molecules, FINGERPRINT_SIZE]: how often each folded environment occurs."""
    cell = tf.cast(graph.molecule, tf.int64)[:, None] * FINGERPRINT_SIZE + environments(graph) % FINGERPRINT_SIZE
    counts = tf.math.unsorted_segment_sum(tf.ones_like(cell, tf.float32), cell, graph.molecules * FINGERPRINT_SIZE)
    return tf.reshape(counts, [-1, FINGERPRINT_SIZE])


class Census(tf.Module):
    """How many training molecules have each environment."""

    def __init__(self, keys: NDArray[np.int64], counts: NDArray[np.int64]) -> None:
        super().__init__()
        self._keys = tf.Variable(np.append(keys, _PRIME), trainable=False)
        self._counts = tf.Variable(np.append(counts, 0).astype(np.float32), trainable=False)

    def novelty(self, graph: Graph) -> tf.Tensor:
        """[molecules, RADII]: the sum over atoms of how rare each is, from 1 for unseen down towards 0."""
        keys = environments(graph)
        place = tf.reshape(tf.searchsorted(self._keys, tf.reshape(keys, [-1])), tf.shape(keys))
        seen = tf.where(tf.equal(tf.gather(self._keys, place), keys), tf.gather(self._counts, place), 0.0)
        return graph.per_molecule(1 / (1 + seen))


def present(graph: Graph) -> tf.Tensor:
    """The environments in a batch, each once for every molecule that has it."""
    return (
        tf.unique(tf.reshape(tf.cast(graph.molecule, tf.int64)[:, None] * _PRIME + environments(graph), [-1])).y
        % _PRIME
    )
