"""What a request says about a molecule: its atoms, bonds and coordinates, and RDKit's descriptors of its parent."""

import functools

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors
from rdkit.Chem.MolStandardize import rdMolStandardize
from rdkit.Chem.Scaffolds import MurckoScaffold

from molbeam.errors import RecordError

_BOND_TYPES = {Chem.BondType.SINGLE: 1, Chem.BondType.DOUBLE: 2, Chem.BondType.TRIPLE: 3, Chem.BondType.AROMATIC: 4}
_OTHER_BOND = 5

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


_FOUR_NEIGHBOURS = Chem.MolFromSmarts("[#6X4,#7X4]")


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


@functools.cache
def _standardisers() -> tuple[rdMolStandardize.FragmentRemover, rdMolStandardize.Uncharger]:
    return rdMolStandardize.FragmentRemover(), rdMolStandardize.Uncharger()


def _size_then_name(fragment: Chem.Mol) -> tuple[bool, int, str]:
    organic = any(atom.GetAtomicNum() == 6 for atom in fragment.GetAtoms())
    return organic, fragment.GetNumAtoms(), Chem.MolToSmiles(fragment, isomericSmiles=False)


def parent(heavy: Chem.Mol) -> Chem.Mol:
    """A salt's or solvate's main part, neutralised. A single molecule keeps its charges."""
    if len(Chem.GetMolFrags(heavy)) == 1:
        return heavy
    remover, uncharger = _standardisers()
    # Known counter-ions go first, since a tosylate or a citrate can be larger than its base.
    fragments = Chem.GetMolFrags(remover.remove(heavy), asMols=True)
    main = uncharger.uncharge(max(fragments, key=_size_then_name))
    Chem.SanitizeMol(main)
    return main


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
