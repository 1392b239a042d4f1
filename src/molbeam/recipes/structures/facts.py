"""What a request says about a molecule: its atoms, bonds and coordinates, and RDKit's descriptors of its parent."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors
from rdkit.Chem.Scaffolds import MurckoScaffold

from molbeam.errors import RecordError
from molbeam.recipes.base import Need
from molbeam.recipes.structures.salts import parent
from molbeam.records import text_key

_BOND_TYPES = {Chem.BondType.SINGLE: 1, Chem.BondType.DOUBLE: 2, Chem.BondType.TRIPLE: 3, Chem.BondType.AROMATIC: 4}
_OTHER_BOND = 5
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


def _smallest_rings(count: int, rings: tuple[tuple[int, ...], ...]) -> list[int]:
    sizes = [0] * count
    for ring in sorted(rings, key=len, reverse=True):
        for member in ring:
            sizes[member] = len(ring)
    return sizes


def atoms(molecule: Chem.Mol) -> list[int]:
    """For each atom in turn: atomic number, charge, hydrogens (drawn or not), aromatic, smallest ring."""
    values: list[int] = []
    for index, ring in enumerate(_smallest_rings(molecule.GetNumAtoms(), molecule.GetRingInfo().AtomRings())):
        atom = molecule.GetAtomWithIdx(index)
        number = atom.GetAtomicNum()
        if number == 1:
            values += (1, atom.GetFormalCharge(), 0, 0, ring)
        else:
            values += (number, atom.GetFormalCharge(), atom.GetTotalNumHs(True), int(atom.GetIsAromatic()), ring)
    return values


def bonds(molecule: Chem.Mol) -> list[int]:
    """For each bond in turn: its two atoms (from 0), its type, its smallest ring."""
    values: list[int] = []
    for index, ring in enumerate(_smallest_rings(molecule.GetNumBonds(), molecule.GetRingInfo().BondRings())):
        bond = molecule.GetBondWithIdx(index)
        values += (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), _BOND_TYPES.get(bond.GetBondType(), _OTHER_BOND), ring)
    return values


def coordinates(molecule: Chem.Mol) -> list[float]:
    """x, y and z of each atom. Raises `RecordError` unless the record is 3D with every hydrogen drawn."""
    if not molecule.GetNumConformers():
        raise RecordError("no coordinates: the model needs a 3D structure, which a SMILES does not give")
    conformer = molecule.GetConformer()
    positions = conformer.GetPositions()
    # Some programs write "3D" over a sketch; a tetrahedral atom cannot lie in one plane with its neighbours.
    sketch = np.ptp(positions[:, 2]) == 0 and molecule.HasSubstructMatch(_FOUR_NEIGHBOURS)
    if sketch or not conformer.Is3D():
        raise RecordError("2D record: the model needs 3D coordinates")
    if molecule.GetNumAtoms(onlyExplicit=False) > molecule.GetNumAtoms():
        raise RecordError("hydrogens are not drawn: the model needs every hydrogen's 3D position")
    return positions.ravel().tolist()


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


def _describe(molecule: Chem.Mol, need: Need, keep_salts: bool, by_scaffold: bool) -> dict[str, Any]:
    heavy = Chem.RemoveAllHs(molecule, sanitize=False)
    if not heavy.GetNumAtoms():
        raise RecordError("no atoms but hydrogen")
    has_isotopes = molecule.HasSubstructMatch(_HEAVY_HYDROGEN)
    facts: dict[str, Any] = {"smiles": Chem.MolToSmiles(Chem.RemoveHs(molecule) if has_isotopes else heavy)}
    if "coordinates" in need.inputs:
        try:
            facts |= {"coordinates": coordinates(molecule), "atoms": atoms(molecule), "bonds": bonds(molecule)}
        except RecordError:
            if "coordinates" in need.required:
                raise
    if "parent_atoms" not in need.inputs and need.purpose == "predict":
        return facts
    Chem.SanitizeMol(heavy)
    main = parent(heavy)
    if "parent_atoms" in need.inputs:
        graph = heavy if keep_salts else main
        facts |= {"parent_atoms": atoms(graph), "parent_bonds": bonds(graph), "descriptors": descriptors(graph)}
    if need.purpose != "predict":
        facts["identity"] = text_key(skeleton(main))
        facts["split_key"] = text_key(scaffold(main)) if by_scaffold else facts["identity"]
    return facts


def describe_each(
    texts: Iterable[Any],
    parse: Callable[[Any], Chem.Mol],
    wanted: list[bool],
    need: Need,
    keep_salts: bool,
    by_scaffold: bool,
) -> dict[str, list[Any]]:
    """A reader's columns. A record that is not `wanted` is only checked."""
    rows: list[dict[str, Any]] = []
    for text, is_wanted in zip(texts, wanted, strict=True):
        try:
            molecule = parse(text)
            rows.append(_describe(molecule, need, keep_salts, by_scaffold) if is_wanted else {})
        except RecordError as error:
            rows.append({"error": str(error)})
        except (RuntimeError, ValueError) as error:  # how RDKit's C++ failures arrive
            rows.append({"error": f"impossible chemistry: {' '.join(str(error).split())[:200]}"})
    return {name: [row.get(name) for row in rows] for name in {name for row in rows for name in row}}
