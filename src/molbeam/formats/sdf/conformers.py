"""Ordinary 3D records, read for a whole block at once.

Half of a conformer's atoms are hydrogens, which say nothing about rings, aromaticity or the SMILES. So RDKit is given
the heavy atoms alone, and everything else comes straight from the text.
"""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem

from molbeam.formats.molecules import AROMATIC, LARGEST_RING, Conformer, try_molblock
from molbeam.formats.sdf.block import Indices, SdfBlock
from molbeam.formats.sdf.ordinary import Atoms, Bonds, read_ordinary, select

_HEADER = b"\n" + b"3D".rjust(22) + b"\n\n%3d%3d  0  0  0  0  0  0  0  0999 V2000\n"
_ATOM_ENDS = np.array([b" 0  5\n", b" 0  0\n", b" 0  3\n"])  # by charge + 1
_NUMBERS = np.array([b"%3d" % number for number in range(1000)])
_PLAIN_OR_WEDGED = (0, 1, 6)
_LEAST_VOLUME = 0.3  # in cubic ångströms; a relaxed centre has about 2
_LEAST_SLOPE_ANGSTROM = 0.0025  # RDKit calls a record 3D once an atom is 0.001 off the plane


class _Perceived(NamedTuple):
    """What RDKit found in one record's heavy atoms."""

    heavy: Chem.Mol
    orders: NDArray[np.float64]  # of the bonds between them
    rings: tuple[tuple[int, ...], ...]  # as places among those bonds


def _edges(owner: Indices, records: int) -> Indices:
    """Where each record's items start, and last their number."""
    return np.searchsorted(owner, np.arange(records + 1))


def _positions(block: SdfBlock, atoms: Atoms) -> NDArray[np.float32]:
    return block.read(block.starts[atoms.line], "V30").view("S10").astype(np.float64).astype(np.float32).reshape(-1, 3)


def _is_tetrahedral(arms: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether every three of each centre's four bonds, given as vectors, clearly show the same handedness."""
    a, b, c, d = arms.transpose(1, 0, 2)
    ab, cd = np.cross(a, b), np.cross(c, d)
    volumes = np.stack([(ab * c).sum(1), -(ab * d).sum(1), (cd * a).sum(1), -(cd * b).sum(1)])
    return (volumes * np.sign(volumes[0]) > _LEAST_VOLUME).all(0)


def _suitable(atoms: Atoms, bonds: Bonds, positions: NDArray[np.float32], records: int) -> NDArray[np.bool_]:
    """The records that are 3D, and of which RDKit makes the same with and without their hydrogens."""
    source, target = np.append(bonds.begin, bonds.end), np.append(bonds.end, bonds.begin)
    to_hydrogen, count = atoms.element[target] == 1, len(atoms.element)
    degree, hydrogens = np.bincount(source, minlength=count), np.bincount(source[to_hydrogen], minlength=count)
    extra_order = np.bincount(source, np.tile(bonds.order - 1, 2), count)

    awkward = (atoms.element == 1) & (hydrogens > 0)
    awkward |= np.isin(atoms.element, (15, 16)) & (hydrogens > 0) & (degree > 2)  # several valences would fit
    awkward |= (atoms.element == 15) & (extra_order > 1)  # sanitising gives it a charge
    awkward[source[to_hydrogen & ~np.isin(np.tile(bonds.stereo, 2), _PLAIN_OR_WEDGED)]] = True
    # In a strained centre, only the hydrogen may show the handedness.
    is_centre = (degree == 4) & (hydrogens == 1)
    edges = np.flatnonzero(is_centre[source])
    edges = edges[np.argsort(source[edges])]
    awkward[is_centre] |= ~_is_tetrahedral((positions[target[edges]] - positions[source[edges]]).reshape(-1, 4, 3))

    is_sloping = np.abs(positions[bonds.begin, 2] - positions[bonds.end, 2]) > _LEAST_SLOPE_ANGSTROM
    suitable = np.bincount(atoms.record[bonds.begin[is_sloping]], minlength=records) > 0
    suitable[atoms.record[awkward]] = False
    return suitable


def _lines(*columns: Any) -> NDArray[Any]:
    """Columns of fixed-width text, side by side."""
    return np.rec.fromarrays(np.broadcast_arrays(*columns)).view(np.ndarray)


def _perceive(block: SdfBlock, atoms: Atoms, bonds: Bonds) -> dict[int, _Perceived]:
    """`atoms` and `bonds` are the heavy ones."""
    atom_edges, bond_edges = _edges(atoms.record, len(block)), _edges(atoms.record[bonds.begin], len(block))
    begin, end = (side - atom_edges[atoms.record[side]] for side in (bonds.begin, bonds.end))
    atom_lines = _lines(block.read(block.starts[atoms.line], "S34"), _ATOM_ENDS[atoms.charge + 1])
    bond_lines = _lines(*(_NUMBERS[column] for column in (begin + 1, end + 1, bonds.order, bonds.stereo)), b"\n")
    perceived = {}
    for record in np.unique(atoms.record).tolist():
        own_bonds = slice(bond_edges[record], bond_edges[record + 1])
        parts = atom_lines[atom_edges[record] : atom_edges[record + 1]], bond_lines[own_bonds]
        text = b"".join([_HEADER % tuple(map(len, parts)), parts[0].tobytes(), parts[1].tobytes(), b"M  END\n"])
        if heavy := try_molblock(text, sanitize=True):
            orders = Chem.GetAdjacencyMatrix(heavy, useBO=True)[begin[own_bonds], end[own_bonds]]
            perceived[record] = _Perceived(heavy, orders, heavy.GetRingInfo().BondRings())
    return perceived


def _smallest(items: Indices, sizes: Indices, count: int) -> Indices:
    """For each of `count` items, the least of the ring sizes given for it, or 0."""
    smallest = np.full(count, LARGEST_RING + 1)
    np.minimum.at(smallest, items, np.minimum(sizes, LARGEST_RING))
    return smallest % (LARGEST_RING + 1)


def _rows(atoms: Atoms, bonds: Bonds, perceived: list[_Perceived], first_atom: Indices) -> tuple[Indices, Indices]:
    """The rows of all atoms, and those of all bonds in the order of their ends."""
    count, is_heavy = len(atoms.element), atoms.element > 1
    heavy_bonds = np.flatnonzero(is_heavy[bonds.begin] & is_heavy[bonds.end])
    kind = bonds.order.copy()
    kind[heavy_bonds[np.concatenate([found.orders for found in perceived]) == 1.5]] = AROMATIC

    starts = np.cumsum([0, *(len(found.orders) for found in perceived[:-1])])
    rings = [ring for found in perceived for ring in found.rings]
    sizes = np.fromiter(map(len, rings), np.int64)
    offsets = np.repeat(np.repeat(starts, [len(found.rings) for found in perceived]), sizes)
    in_ring, size = heavy_bonds[np.fromiter(chain.from_iterable(rings), np.int64) + offsets], np.repeat(sizes, sizes)
    atom_ring = _smallest(np.append(bonds.begin[in_ring], bonds.end[in_ring]), np.tile(size, 2), count)

    ends, others = np.append(bonds.begin, bonds.end), np.append(bonds.end, bonds.begin)
    hydrogens = np.bincount(ends[~is_heavy[others]], minlength=count)
    is_aromatic = np.bincount(ends[np.tile(kind == AROMATIC, 2)], minlength=count) > 0
    low, high = np.minimum(bonds.begin, bonds.end), np.maximum(bonds.begin, bonds.end)
    offset = first_atom[atoms.record[low]]
    bond_rows = np.column_stack([low - offset, high - offset, kind, _smallest(in_ring, size, len(kind))])
    atom_rows = np.column_stack([atoms.element, atoms.charge, hydrogens, is_aromatic, atom_ring])
    return atom_rows, bond_rows[np.argsort(low * count + high)]


def read_conformers(block: SdfBlock, wanted: NDArray[np.bool_]) -> dict[int, Conformer]:
    """Those of the `wanted` records that can be read this way, by their number. The others are left to RDKit."""
    _, atoms, bonds = read_ordinary(block)
    positions = _positions(block, atoms)
    taken = (_suitable(atoms, bonds, positions, len(block)) & wanted)[atoms.record]
    perceived = _perceive(block, *select(atoms, bonds, taken & (atoms.element > 1)))
    if not perceived:
        return {}
    taken = np.isin(atoms.record, list(perceived))
    (atoms, bonds), positions = select(atoms, bonds, taken), positions[taken]
    atom_edges, bond_edges = _edges(atoms.record, len(block)), _edges(atoms.record[bonds.begin], len(block))
    atom_rows, bond_rows = _rows(atoms, bonds, list(perceived.values()), atom_edges)
    return {
        record: Conformer(
            found.heavy,
            atom_rows[(own := slice(atom_edges[record], atom_edges[record + 1]))].ravel(),
            bond_rows[bond_edges[record] : bond_edges[record + 1]].ravel(),
            positions[own].ravel(),
        )
        for record, found in perceived.items()
    }
