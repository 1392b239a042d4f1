"""The atoms and bonds of every record in a block, by the vectorised path where it applies and by RDKit elsewhere."""

from typing import NamedTuple

import numpy as np

from molbeam.errors import RecordError
from molbeam.formats.sdf.block import Indices, SdfBlock
from molbeam.formats.sdf.ordinary import read_ordinary


class Topology(NamedTuple):
    """The atoms and bonds of many records, hydrogens included."""

    record: Indices  # for each atom
    element: Indices
    begin: Indices  # for each bond, as places in the arrays above
    end: Indices


def read_topology(block: SdfBlock) -> tuple[Topology, dict[int, str]]:
    """Implicit hydrogens are among the atoms. The dictionary says why each unusable record is so."""
    ordinary, atoms, bonds = read_ordinary(block)
    fast = Topology(atoms.record, atoms.element, bonds.begin, bonds.end)
    if ordinary.all():
        return fast, {}
    slow, errors = read_with_rdkit(block, np.flatnonzero(~ordinary).tolist())
    shifted = slow._replace(begin=slow.begin + len(fast.element), end=slow.end + len(fast.element))
    return Topology(*map(np.concatenate, zip(fast, shifted, strict=True))), errors


def read_with_rdkit(block: SdfBlock, records: list[int]) -> tuple[Topology, dict[int, str]]:
    from molbeam.formats.molecules import from_molblock

    owner: list[int] = []
    element: list[int] = []
    bonds: list[tuple[int, int]] = []
    errors = {}
    for record in records:
        try:
            molecule = from_molblock(block.molblock(record))
        except RecordError as error:
            errors[record] = str(error)
            continue
        first = len(element)
        atoms = [molecule.GetAtomWithIdx(index) for index in range(molecule.GetNumAtoms())]
        element += [atom.GetAtomicNum() for atom in atoms]
        for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
            bonds.append((first + bond.GetBeginAtomIdx(), first + bond.GetEndAtomIdx()))
        for index, atom in enumerate(atoms):
            for _ in range(atom.GetTotalNumHs()):
                bonds.append((first + index, len(element)))
                element.append(1)
        owner += [record] * (len(element) - first)
    ends = np.array(bonds, np.int64).reshape(-1, 2)
    return Topology(np.array(owner, np.int64), np.array(element, np.int64), ends[:, 0], ends[:, 1]), errors
