"""Lengths, angles, torsions and contacts, measured in the graph from a request's coordinates."""

from typing import NamedTuple

import tensorflow as tf

from molbeam import limits
from molbeam.recipes.structures.model.graphs import Graph, indices

CUTOFF_ANGSTROM = 9.0


class Geometry(NamedTuple):
    length: tf.Tensor  # for each directed edge
    reverse: tf.Tensor  # for each directed edge, the one that points the other way
    angle_edges: tuple[tf.Tensor, tf.Tensor]  # two edges out of one atom
    angle: tf.Tensor
    angle_ring: tf.Tensor  # 1 or 2 where the angle lies inside a ring of three or four atoms, else 0
    torsion_edges: tuple[tf.Tensor, tf.Tensor, tf.Tensor]  # out of one end, the axis, out of the other end
    torsion_cosine: tf.Tensor
    pyramid_atom: tf.Tensor  # atoms with three neighbours
    pyramid: tf.Tensor  # how far from flat each is: the squared volume that its unit bonds span
    pair_atoms: tuple[tf.Tensor, tf.Tensor]  # three or more bonds apart, and within the cutoff
    distance: tf.Tensor


def _ranges(starts: tf.Tensor, limits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Every (i, j) with starts[i] <= j < limits[i]."""
    ranges = tf.ragged.range(starts, limits, row_splits_dtype=tf.int32)
    # Counting the ranges that have ended is several times faster than `value_rowids`.
    ends, total = ranges.row_splits[1:], ranges.row_splits[-1]
    return tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, total + 1))[:-1], ranges.values


def _dot(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    x, y, z = tf.unstack(first * second, 3, axis=1)
    return x + y + z


def _size_check(graph: Graph) -> tf.Operation:
    """Pairs and torsions grow faster than a request does, so a small request could otherwise exhaust the server."""
    atoms = graph.per_molecule(tf.ones_like(graph.molecule, tf.float32))
    work = tf.reduce_sum(tf.square(atoms)) / 2 + tf.reduce_sum(tf.cast(graph.degree, tf.float32) ** 3)
    message = f"The request is over the limit of {limits.REQUEST_ATOM_PAIRS:,} atom pairs. Send fewer molecules."
    return tf.Assert(work <= limits.REQUEST_ATOM_PAIRS, [message])


def measure(graph: Graph, padded_atoms: tf.Tensor, padded_coordinates: tf.Tensor) -> Geometry:
    position = tf.gather_nd(padded_coordinates, tf.where(padded_atoms[:, :, 0] > 0))
    source, target, degree = graph.source, graph.target, graph.degree
    with tf.control_dependencies([_size_check(graph)]):
        edge, degree = tf.range(tf.shape(source)[0]), tf.identity(degree)
        graph = graph._replace(molecule=tf.identity(graph.molecule))
    edges_end = tf.cumsum(degree)
    edges_start = edges_end - degree

    vector = tf.gather(position, target) - tf.gather(position, source)
    length = tf.sqrt(_dot(vector, vector) + 1e-12)
    unit = vector / length[:, None]

    first, second = _ranges(edge + 1, tf.gather(edges_end, source))
    angle = tf.acos(tf.clip_by_value(_dot(tf.gather(unit, first), tf.gather(unit, second)), -1.0, 1.0))

    # Walks of two edges; the one that returns to its start is the edge's reverse.
    step, onward = _ranges(tf.gather(edges_start, target), tf.gather(edges_end, target))
    returns = tf.equal(tf.gather(target, onward), tf.gather(source, step))
    reverse = tf.math.unsorted_segment_max(tf.where(returns, onward, 0), step, tf.shape(source)[0])
    walks = indices(~returns & tf.gather(source < target, step))
    axis, far = tf.gather(step, walks), tf.gather(onward, walks)
    start = tf.gather(source, axis)
    walk, near = _ranges(tf.gather(edges_start, start), tf.gather(edges_end, start))
    axis, far = tf.gather(axis, walk), tf.gather(far, walk)
    proper = indices(tf.not_equal(near, axis) & tf.not_equal(tf.gather(target, near), tf.gather(target, far)))
    near, axis, far = (tf.gather(edges, proper) for edges in (near, axis, far))
    normals = [tf.linalg.cross(tf.gather(unit, axis), tf.gather(unit, arm)) for arm in (near, far)]
    # The small constant fades a torsion out as an arm lines up with the axis, where its angle has no meaning.
    cosine = _dot(*normals) * tf.math.rsqrt(_dot(normals[0], normals[0]) * _dot(normals[1], normals[1]) + 1e-4)

    pyramid_atom = indices(tf.equal(degree, 3))
    arms = [tf.gather(unit, tf.gather(edges_start, pyramid_atom) + offset) for offset in range(3)]
    pyramid = tf.square(_dot(arms[0], tf.linalg.cross(arms[1], arms[2])))

    angle_ends = (tf.gather(target, first), tf.gather(target, second))
    pair_atoms, distance, angle_ring = _pairs(graph, position, angle_ends)
    return Geometry(
        length, reverse, (first, second), angle, angle_ring, (near, axis, far), cosine, pyramid_atom, pyramid,
        pair_atoms, distance,
    )  # fmt: skip


def _pairs(
    graph: Graph, position: tf.Tensor, angle_ends: tuple[tf.Tensor, tf.Tensor]
) -> tuple[tuple[tf.Tensor, tf.Tensor], tf.Tensor, tf.Tensor]:
    atom = tf.range(graph.size)
    molecule_end = tf.gather(tf.cumsum(graph.per_molecule(tf.ones_like(atom))), graph.molecule)
    low, high = _ranges(atom + 1, molecule_end)
    first_pair = tf.cumsum(molecule_end - atom - 1, exclusive=True)

    def pair_number(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        return tf.gather(first_pair, tf.minimum(one, other)) + tf.abs(one - other) - 1

    def tally(pairs: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(tf.ones_like(pairs), pairs, tf.shape(low)[0])

    spanned = pair_number(*angle_ends)
    bonded, angles = tally(pair_number(graph.source, graph.target)), tally(spanned)
    angle_ring = tf.where(tf.gather(bonded, spanned) > 0, 1, tf.where(tf.gather(angles, spanned) > 1, 2, 0))
    apart = tf.gather(position, low) - tf.gather(position, high)
    distance = tf.sqrt(_dot(apart, apart))
    kept = indices(tf.equal(bonded + angles, 0) & (distance < CUTOFF_ANGSTROM))
    return (tf.gather(low, kept), tf.gather(high, kept)), tf.gather(distance, kept), angle_ring
