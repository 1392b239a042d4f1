"""What a request says about a molecule: its atoms, bonds and coordinates, and RDKit's descriptors of its parent."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors
from rdkit.Chem.Scaffolds import MurckoScaffold

from molbeam.errors import RecordError
from molbeam.formats.molecules import AROMATIC, LARGEST_RING, Conformer
from molbeam.recipes.base import Need
from molbeam.recipes.structures.salts import parent
from molbeam.records import text_key

_BOND_TYPES = np.array([5, 5, 1, AROMATIC, 2, 5, 3, 5])  # by twice the bond order
_FOUR_NEIGHBOURS = Chem.MolFromSmarts("[#6X4,#7X4]")
_HEAVY_HYDROGEN = Chem.MolFromSmarts("[2#1,3#1]")

# None of these depends on stereochemistry, isotopes or atom order, so every drawing of a molecule gets the same values.
_PROPERTIES = rdMolDescriptors.Properties(
    [
        *("CrippenClogP", "CrippenMR", "tpsa", "labuteASA", "FractionCSP3", "hallKierAlpha", "chi0v", "chi1v"),
        *("chi0n", "chi1n", "chi2v", "kappa1", "kappa2", "lipinskiHBA", "lipinskiHBD", "NumHBA", "NumHBD"),
        *("NumRotatableBonds", "NumHeavyAtoms", "NumAtoms", "NumHeteroatoms", "NumAmideBonds", "NumRings"),
        *("NumAromaticRings", "NumAliphaticRings", "NumSaturatedRings", "NumHeterocycles", "NumAromaticHeterocycles"),
        *("NumSpiroAtoms", "NumBridgeheadAtoms"),
    ]
)


def graph(molecule: Chem.Mol) -> tuple[list[int], NDArray[np.int64]]:
    """The atoms' rows and the bonds' rows, flattened. docs/structures.md lists their columns."""
    count = molecule.GetNumAtoms()
    atom_ring, bond_ring = [0] * count, np.zeros((count, count), np.int8)
    for ring in sorted(molecule.GetRingInfo().AtomRings(), key=len, reverse=True):  # so that the smallest wins
        size = min(len(ring), LARGEST_RING)
        for one, other in zip(ring, ring[1:] + ring[:1], strict=True):
            atom_ring[one] = bond_ring[one, other] = bond_ring[other, one] = size
    atoms: list[int] = []
    for atom, size in zip(map(molecule.GetAtomWithIdx, range(count)), atom_ring, strict=True):
        if (number := atom.GetAtomicNum()) == 1:
            atoms += (1, 0, 0, 0, 0)
        else:
            atoms += (number, atom.GetFormalCharge(), atom.GetTotalNumHs(True), int(atom.GetIsAromatic()), size)

    # One matrix costs a third of what asking each bond does. A dative bond shows on one side of it alone.
    orders = Chem.GetAdjacencyMatrix(molecule, useBO=True)
    both_ways = orders + orders.T
    begin, end = both_ways.nonzero()
    begin, end = begin[begin < end], end[begin < end]
    if len(begin) < molecule.GetNumBonds() and molecule.HasQuery():
        raise RecordError("a query bond, so no single structure")
    kind = _BOND_TYPES.take(both_ways[begin, end].astype(np.int64), mode="clip")
    return atoms, np.array([begin, end, kind, bond_ring[begin, end]]).T.ravel()


def coordinates(molecule: Chem.Mol) -> NDArray[np.float32]:
    """x, y and z of each atom. Raises `RecordError` unless the record is 3D with every hydrogen drawn."""
    if not molecule.GetNumConformers():
        raise RecordError("no coordinates: the model needs a 3D structure, which a SMILES does not give")
    conformer = molecule.GetConformer()
    positions = conformer.GetPositions()
    # Some programs write "3D" over a sketch; a tetrahedral atom cannot lie in one plane with its neighbours.
    sketch = (positions[:, 2] == positions[0, 2]).all() and molecule.HasSubstructMatch(_FOUR_NEIGHBOURS)
    if sketch or not conformer.Is3D():
        raise RecordError("2D record: the model needs 3D coordinates")
    if molecule.GetNumAtoms(onlyExplicit=False) > molecule.GetNumAtoms():
        raise RecordError("hydrogens are not drawn: the model needs every hydrogen's 3D position")
    return positions.ravel().astype(np.float32)


def descriptors(molecule: Chem.Mol) -> list[float]:
    values = [
        *_PROPERTIES.ComputeProperties(molecule),
        *rdMolDescriptors.SlogP_VSA_(molecule),
        *rdMolDescriptors.SMR_VSA_(molecule),
        *rdMolDescriptors.MQNs_(molecule),
    ]
    return np.nan_to_num(values, posinf=0.0, neginf=0.0).tolist()


def skeleton(molecule: Chem.Mol) -> str:
    """The first block of the InChIKey, which stereoisomers and conformers share."""
    return Chem.MolToInchiKey(molecule, options="-SNon")[:14] or Chem.MolToSmiles(molecule, isomericSmiles=False)


def scaffold(molecule: Chem.Mol) -> str:
    """The Bemis-Murcko scaffold's skeleton. A molecule without rings stands for itself."""
    core = MurckoScaffold.GetScaffoldForMol(molecule)
    return skeleton(core if core.GetNumAtoms() else molecule)


def _as_drawn(molecule: Chem.Mol | Conformer, need: Need) -> tuple[Chem.Mol, dict[str, Any]]:
    """The heavy atoms, and the facts about the whole record."""
    if isinstance(molecule, Conformer):
        facts = molecule._asdict()
        return facts.pop("heavy"), facts | {"smiles": Chem.MolToSmiles(molecule.heavy)}
    heavy = Chem.RemoveAllHs(molecule, sanitize=False)
    if not heavy.GetNumAtoms():
        raise RecordError("no atoms but hydrogen")
    has_isotopes = molecule.HasSubstructMatch(_HEAVY_HYDROGEN)
    facts = {"smiles": Chem.MolToSmiles(Chem.RemoveHs(molecule) if has_isotopes else heavy)}
    if "coordinates" in need.inputs:
        try:
            facts["coordinates"] = coordinates(molecule)
            facts["atoms"], facts["bonds"] = graph(molecule)
        except RecordError:
            if "coordinates" in need.required:
                raise
    return heavy, facts


def _describe(molecule: Chem.Mol | Conformer, need: Need, keep_salts: bool, by_scaffold: bool) -> dict[str, Any]:
    heavy, facts = _as_drawn(molecule, need)
    if "parent_atoms" not in need.inputs and need.purpose == "predict":
        return facts
    Chem.SanitizeMol(heavy)
    main = parent(heavy)
    if "parent_atoms" in need.inputs:
        seen = heavy if keep_salts else main
        facts["parent_atoms"], facts["parent_bonds"] = graph(seen)
        facts["descriptors"] = descriptors(seen)
    if need.purpose != "predict":
        facts["identity"] = text_key(skeleton(main))
        facts["split_key"] = text_key(scaffold(main)) if by_scaffold else facts["identity"]
    return facts


def describe_each(
    parse: Callable[[int], Chem.Mol | Conformer],
    wanted: NDArray[np.bool_],
    need: Need,
    keep_salts: bool,
    by_scaffold: bool,
) -> dict[str, list[Any]]:
    """A reader's columns. `parse` takes a record's number. A record that is not `wanted` is only checked."""
    rows: list[dict[str, Any]] = []
    for record, is_wanted in enumerate(wanted):
        try:
            molecule = parse(record)
            rows.append(_describe(molecule, need, keep_salts, by_scaffold) if is_wanted else {})
        except RecordError as error:
            rows.append({"error": str(error)})
        except (RuntimeError, ValueError) as error:  # how RDKit's C++ failures arrive
            rows.append({"error": f"impossible chemistry: {' '.join(str(error).split())[:200]}"})
    return {name: [row.get(name) for row in rows] for name in {name for row in rows for name in row}}
