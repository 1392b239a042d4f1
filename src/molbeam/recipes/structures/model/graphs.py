"""A padded batch of molecules as one flat graph."""

from typing import NamedTuple

import tensorflow as tf

ELEMENTS = 119
BOND_TYPES = 6
RING_SIZES = 9


class Graph(NamedTuple):
    """Each bond appears as two directed edges, and edges are sorted by their source atom."""

    atoms: tf.Tensor  # [atoms, 5]: atomic number, charge, hydrogens, aromatic, smallest ring
    molecule: tf.Tensor  # [atoms]: the batch row that each atom belongs to
    source: tf.Tensor  # [edges]
    target: tf.Tensor  # [edges]
    bond: tf.Tensor  # [edges, 2]: type, smallest ring
    molecules: tf.Tensor  # the batch size

    @property
    def size(self) -> tf.Tensor:
        return tf.shape(self.molecule)[0]

    @property
    def degree(self) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(tf.ones_like(self.source), self.source, self.size)

    def per_molecule(self, values: tf.Tensor, atom: tf.Tensor | None = None) -> tf.Tensor:
        """Sums values, one for each atom or for each entry of `atom`, over each molecule."""
        owner = self.molecule if atom is None else tf.gather(self.molecule, atom)
        return tf.math.unsorted_segment_sum(values, owner, self.molecules)


def indices(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(mask)[:, 0], tf.int32)


def flatten(atoms: tf.Tensor, bonds: tf.Tensor) -> Graph:
    """Drops the padding (atomic number 0, bond type 0) and numbers the atoms across the batch."""
    atoms, bonds = tf.cast(atoms, tf.int32), tf.cast(bonds, tf.int32)
    real = atoms[:, :, 0] > 0
    position = tf.reshape(tf.cumsum(tf.cast(tf.reshape(real, [-1]), tf.int32)) - 1, tf.shape(real))
    position = tf.where(real, position, -1)
    atom_places, bond_places = tf.where(real), tf.where(bonds[:, :, 2] > 0)
    rows = tf.gather_nd(bonds, bond_places)
    owner = tf.cast(bond_places[:, 0], tf.int32)
    # Looking ends up by row makes a bond to a missing atom an error, not a bond into the next molecule.
    begin, end = (tf.gather_nd(position, tf.stack([owner, rows[:, side]], 1)) for side in (0, 1))
    source, target = tf.concat([begin, end], 0), tf.concat([end, begin], 0)
    order = tf.argsort(source, stable=True)
    return Graph(
        atoms=tf.gather_nd(atoms, atom_places),
        molecule=tf.cast(atom_places[:, 0], tf.int32),
        source=tf.gather(source, order),
        target=tf.gather(target, order),
        bond=tf.gather(tf.tile(rows[:, 2:], [2, 1]), order),
        molecules=tf.shape(atoms)[0],
    )


def without_hydrogens(graph: Graph) -> tuple[Graph, tf.Tensor]:
    """The heavy-atom graph, and for every atom its place there: its own, or that of the atom it hangs on."""
    is_hydrogen = tf.equal(graph.atoms[:, 0], 1)
    neighbour = tf.maximum(tf.math.unsorted_segment_max(graph.target, graph.source, graph.size), 0)
    hanging = is_hydrogen & tf.equal(graph.degree, 1) & ~tf.gather(is_hydrogen, neighbour)
    place = tf.cumsum(tf.cast(~hanging, tf.int32)) - 1
    kept = indices(~hanging)
    edges = indices(~tf.gather(hanging, graph.source) & ~tf.gather(hanging, graph.target))
    heavy = Graph(
        atoms=tf.gather(graph.atoms, kept),
        molecule=tf.gather(graph.molecule, kept),
        source=tf.gather(place, tf.gather(graph.source, edges)),
        target=tf.gather(place, tf.gather(graph.target, edges)),
        bond=tf.gather(graph.bond, edges),
        molecules=graph.molecules,
    )
    return heavy, tf.where(hanging, tf.gather(place, neighbour), place)


def _one_hot(values: tf.Tensor, classes: int) -> tf.Tensor:
    return tf.one_hot(tf.clip_by_value(values, 0, classes - 1), classes)


def atom_features(graph: Graph) -> tf.Tensor:
    element, charge, hydrogens, aromatic, ring = tf.unstack(graph.atoms, 5, axis=1)
    # Elements past xenon share one class; the domain check still tells them apart.
    classes = [(element, 56), (charge + 2, 5), (hydrogens, 5), (aromatic, 2), (ring, RING_SIZES)]
    classes += [(graph.degree, 7), (graph.degree + hydrogens, 7)]
    return tf.concat([_one_hot(values, count) for values, count in classes], 1)


def bond_features(graph: Graph) -> tf.Tensor:
    return tf.concat([_one_hot(graph.bond[:, 0], BOND_TYPES), _one_hot(graph.bond[:, 1], RING_SIZES)], 1)


def heavy_graph(features: dict[str, tf.Tensor], uses_geometry: bool = False) -> Graph:
    """With geometry the model sees the record as drawn, and otherwise its parent."""
    if uses_geometry:
        return without_hydrogens(flatten(features["atoms"], features["bonds"]))[0]
    return flatten(features["parent_atoms"], features["parent_bonds"])
