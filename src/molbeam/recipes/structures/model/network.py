"""Message passing over the bond graph, with optional terms in the molecule's geometry."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf
from tf_keras.layers import Dense

from molbeam.learning.network import Estimate, Features, Network, silent, smooth_error
from molbeam.recipes.structures.model import geometry, graphs
from molbeam.recipes.structures.model.geometry import Geometry
from molbeam.recipes.structures.model.graphs import Graph

TERM_WIDTH = 32
# Labels arrive with unit variance. A molecule has dozens of atoms and hundreds of terms, so each starts out small.
ATOM_UNIT = 1 / 20
TERM_UNIT = 1 / 40
# Predicting each length and angle teaches the atoms' types from every bond, where a label is one number.
SURPRISE_WEIGHT = 0.02


def _softly_bounded(value: tf.Tensor, bound: float) -> tf.Tensor:
    """Keeps a length or angle of a kind that is rare in training from blowing up its quadratic."""
    return bound * tf.tanh(value / bound)


def _columns(matrix: tf.Tensor) -> list[tf.Tensor]:
    return tf.unstack(tf.transpose(matrix))


class AtomVectors(tf.Module):
    def __init__(self, width: int, hidden_units: Sequence[int]) -> None:
        super().__init__()
        self._embed = Dense(width)
        self._rounds = [
            [Dense(width, use_bias=False), Dense(width, use_bias=False), Dense(units, "relu"), silent(width)]
            for units in hidden_units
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
        self._hidden, self._atom = Dense(width, "relu"), silent(1)
        self._offset = tf.Variable(0.0)
        self._whole = [Dense(width, "relu"), silent(1)] if pooled else []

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
        self._bond, self._angle, self._torsion, self._pyramid = silent(4), silent(5), silent(3), silent(1)
        self._lean = silent(1)
        self._contact, self._pair_product, self._pair_sum = Dense(8), silent(3), silent(3)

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
        stretch = _softly_bounded(stretch, 3.0)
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
        bend = _softly_bounded(bend, 4.0)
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
        return 0.04 * tf.exp(2 * tf.tanh(0.25 * depth)) * well + 0.1 * charge * taper / (shape.distance + 0.5)


def _seventh_power(value: tf.Tensor) -> tf.Tensor:
    squared = tf.square(value)
    return tf.square(squared) * squared * value


class Batch(NamedTuple):
    heavy: Graph
    # Only where geometry is used: all atoms, each one's place in `heavy`, and the measurements.
    drawn: tuple[Graph, tf.Tensor, Geometry] | tuple[()]


def prepare_batch(features: Features, uses_geometry: bool) -> Batch:
    if not uses_geometry:
        return Batch(graphs.heavy_graph(features), ())
    graph = graphs.flatten(features["atoms"], features["bonds"])
    heavy, place = graphs.without_hydrogens(graph)
    return Batch(heavy, (graph, place, geometry.measure(graph, features["atoms"], features["coordinates"])))


class MoleculeNetwork(Network):
    """Messages pass between heavy atoms alone, which halves the work; a hydrogen takes its neighbour's vector."""

    def __init__(self, hidden_units: Sequence[int], pooled: bool, uses_geometry: bool) -> None:
        super().__init__()
        width = hidden_units[0]
        self._vectors, self._readout = AtomVectors(width, hidden_units), Readout(width, pooled)
        self._terms = GeometryTerms(width) if uses_geometry else None

    def prepare(self, features: Features) -> Batch:
        return prepare_batch(features, self._terms is not None)

    def __call__(self, prepared: Batch) -> Estimate:
        """The spread is how surprising the geometry is; the ensemble builds the real one from it."""
        vectors = self._vectors(prepared.heavy)
        value = self._readout(prepared.heavy, vectors)
        surprise = tf.zeros_like(value)
        if self._terms is not None and prepared.drawn:
            graph, place, shape = prepared.drawn
            terms, surprise = self._terms(graph, shape, tf.gather(vectors, place))
            value += terms
        return Estimate(value, surprise, tf.ones_like(value, tf.bool))

    def loss(self, prepared: Batch, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        value, surprise, _ = self(prepared)
        knee = 0.01 if prepared.drawn else 0.2
        return tf.reduce_mean(smooth_error(value - label, knee) + SURPRISE_WEIGHT * surprise), value
