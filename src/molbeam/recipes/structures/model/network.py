"""Message passing over the bond graph, with optional terms in the molecule's geometry."""

import os
import tensorflow as tf
from tf_keras.layers import Dense

from molbeam.recipes.structures.model import geometry, graphs
from molbeam.recipes.structures.model.geometry import Geometry
from molbeam.recipes.structures.model.graphs import Graph

X = lambda k, d: type(d)(os.environ.get(k, d))
TERM_WIDTH = X("TW", 32)
# Labels arrive with unit variance. A molecule has dozens of atoms and hundreds of terms, so each starts out small.
ATOM_UNIT = 1 / 20
TERM_UNIT = 1 / 40


def _silent(units: int) -> Dense:
    return Dense(units, kernel_initializer="zeros")


def _columns(matrix: tf.Tensor) -> list[tf.Tensor]:
    return tf.unstack(tf.transpose(matrix))


class AtomVectors(tf.Module):
    def __init__(self, width: int, rounds: int) -> None:
        super().__init__()
        self._embed = Dense(width)
        self._rounds = [
            [Dense(width, use_bias=False), Dense(width, use_bias=False), Dense(width, "relu"), _silent(width)]
            for _ in range(rounds)
        ]

    def __call__(self, graph: Graph) -> tf.Tensor:
        vectors = self._embed(graphs.atom_features(graph))
        bonds = graphs.bond_features(graph)
        for send, colour, mix, update in self._rounds:
            messages = tf.nn.relu(tf.gather(send(vectors), graph.target) + colour(bonds))
            received = tf.math.unsorted_segment_sum(messages, graph.source, graph.size)
            vectors += update(mix(tf.concat([vectors, received], 1)))
        return vectors


class Readout(tf.Module):
    """A sum over atoms, as energies are; `pooled` adds a function of the whole molecule, for what is not a sum."""

    def __init__(self, width: int, pooled: bool) -> None:
        super().__init__()
        self._hidden, self._atom = Dense(width, "relu"), _silent(1)
        self._offset = tf.Variable(0.0)
        self._whole = [Dense(width, "relu"), _silent(1)] if pooled else []

    def __call__(self, graph: Graph, vectors: tf.Tensor) -> tf.Tensor:
        hidden = self._hidden(vectors)
        value = 4 * self._offset + ATOM_UNIT * graph.per_molecule(self._atom(hidden)[:, 0])
        if self._whole:
            total = graph.per_molecule(hidden)
            mean = total / tf.maximum(graph.per_molecule(tf.ones_like(hidden[:, :1])), 1.0)
            peak = tf.nn.relu(tf.math.unsorted_segment_max(hidden, graph.molecule, graph.molecules))
            value += self._whole[1](self._whole[0](tf.concat([ATOM_UNIT * total, mean, peak], 1)))[:, 0]
        return value


class GeometryTerms(tf.Module):
    """Terms shaped like a force field's, every coefficient predicted from the atoms' vectors."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._atom = Dense(width, "relu")
        self._from, self._to, self._colour = (Dense(width, use_bias=False) for _ in range(3))
        self._bond_half, self._arm, self._twist, self._axis_half = (Dense(TERM_WIDTH) for _ in range(4))
        self._ring = Dense(TERM_WIDTH, use_bias=False)
        self._angle_hidden, self._torsion_hidden = Dense(TERM_WIDTH, "relu"), Dense(TERM_WIDTH, "relu")
        self._bond, self._angle, self._torsion, self._pyramid = _silent(4), _silent(5), _silent(3), _silent(1)
        self._lean = _silent(1)
        self._contact, self._pair_product, self._pair_sum = Dense(8), _silent(3), _silent(3)

    def __call__(self, graph: Graph, shape: Geometry, vectors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each molecule's sum of terms, and how far its lengths and angles are from those the network expects."""
        atoms = self._atom(tf.concat([vectors, tf.cast(tf.equal(graph.atoms[:, :1], 1), tf.float32) * 4], 1))
        edges = tf.nn.relu(
            tf.gather(self._from(atoms), graph.source)
            + tf.gather(self._to(atoms), graph.target)
            + self._colour(graphs.bond_features(graph))
        )
        bonds, stretch, bond_surprise = self._bonds(graph, shape, edges)
        angles, angle_surprise = self._angles(shape, edges, stretch * self._lean(edges)[:, 0])
        angle_atom = tf.gather(graph.source, shape.angle_edges[0])
        pyramids = 10 * self._pyramid(tf.gather(atoms, shape.pyramid_atom))[:, 0] * shape.pyramid
        total = (
            graph.per_molecule(bonds, graph.source)
            + graph.per_molecule(angles, angle_atom)
            + graph.per_molecule(self._torsions(shape, edges), tf.gather(graph.source, shape.torsion_edges[1]))
            + graph.per_molecule(pyramids, shape.pyramid_atom)
            + graph.per_molecule(self._pairs(shape, atoms), shape.pair_atoms[0])
        )
        surprise = graph.per_molecule(bond_surprise, graph.source) + graph.per_molecule(angle_surprise, angle_atom)
        return TERM_UNIT * total, surprise

    def _bonds(self, graph: Graph, shape: Geometry, edges: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        half = self._bond_half(edges)
        usual, slope, stiffness, constant = _columns(self._bond(tf.nn.relu(half + tf.gather(half, shape.reverse))))
        is_hydrogen = tf.equal(graph.atoms[:, 0], 1)
        to_hydrogen = tf.gather(is_hydrogen, graph.source) | tf.gather(is_hydrogen, graph.target)
        stretch = 10 * (shape.length - tf.where(to_hydrogen, 1.05, 1.45)) - usual  # in tenths of an ångström
        surprise = tf.abs(stretch)
        stretch = X("SB", 3.0) * tf.tanh((tf.stop_gradient(stretch) if X("SG", 0) else stretch) / X("SB", 3.0))
        return 0.5 * (constant + stretch * (slope + (3 + stiffness) * stretch)), stretch, surprise

    def _angles(self, shape: Geometry, edges: tf.Tensor, lean: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        arm = self._arm(edges)
        first, second = (tf.gather(arm, edge) for edge in shape.angle_edges)
        hidden = self._angle_hidden(
            first + second + first * second + self._ring(4 * tf.one_hot(shape.angle_ring - 1, 2))
        )
        usual, slope, stiffness, skew, constant = _columns(self._angle(hidden))
        bend = 5 * (shape.angle - tf.gather([2.0, 1.05, 1.55], shape.angle_ring)) - usual  # in fifths of a radian
        surprise = tf.abs(bend)
        bend = X("AB", 4.0) * tf.tanh((tf.stop_gradient(bend) if X("SG", 0) else bend) / X("AB", 4.0))
        slope += tf.add_n([tf.gather(lean, edge) for edge in shape.angle_edges])
        return constant + bend * (slope + bend * (2 + stiffness + 0.1 * skew * bend)), surprise

    def _torsions(self, shape: Geometry, edges: tf.Tensor) -> tf.Tensor:
        near_edge, axis_edge, far_edge = shape.torsion_edges
        twist, half = self._twist(edges), self._axis_half(edges)
        near, far = tf.gather(twist, near_edge), tf.gather(twist, far_edge)
        axis = tf.gather(half + tf.gather(half, shape.reverse), axis_edge)
        one, two, three = _columns(self._torsion(self._torsion_hidden(near + far + near * far + axis)))
        cosine = shape.torsion_cosine
        squared = tf.square(cosine)
        return 0.5 * (one * (1 + cosine) + two * (2 - 2 * squared) + three * (1 + cosine * (4 * squared - 3)))

    def _pairs(self, shape: Geometry, atoms: tf.Tensor) -> tf.Tensor:
        contact = self._contact(atoms)
        low, high = (tf.gather(contact, atom) for atom in shape.pair_atoms)
        size, depth, charge = _columns(self._pair_product(low * high) + self._pair_sum(low + high))
        reach = shape.distance / (3.3 + 1.5 * tf.tanh(0.3 * size))
        repulsion = _seventh_power(1.07 / (reach + 0.07))
        well = repulsion * (1.12 / (_seventh_power(reach) + 0.12) - 2)
        taper = tf.square(1 - shape.distance / geometry.CUTOFF_ANGSTROM)
        return 0.04 * tf.exp(2 * tf.tanh(0.25 * depth)) * well + X("Q", 0.1) * charge * taper / (shape.distance + 0.5)


def _seventh_power(value: tf.Tensor) -> tf.Tensor:
    squared = tf.square(value)
    return tf.square(squared) * squared * value
