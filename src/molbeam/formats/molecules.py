"""One molecule from a molblock or a SMILES. RDKit defines the right answer."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem, RDLogger

from molbeam import limits
from molbeam.errors import RecordError
from molbeam.formats.documents import as_text

RDLogger.DisableLog("rdApp.*")

AROMATIC = 4  # as a bond's type
LARGEST_RING = 100  # larger ones count as this size

_PLACEHOLDER = Chem.MolFromSmarts("[#0]")
_V3000_COUNTS = re.compile(r"^M  V30 COUNTS\s+(\d{1,12})\s+(\d{1,12})", re.MULTILINE | re.IGNORECASE)
_TOO_LARGE = f"over the limit of {limits.ATOMS} atoms"
_SMILES_SETTINGS = Chem.SmilesParserParams()
_SMILES_SETTINGS.sanitize = _SMILES_SETTINGS.removeHs = False


class Conformer(NamedTuple):
    """A 3D record with all its hydrogens. The arrays are flattened rows, whose columns docs/structures.md lists."""

    heavy: Chem.Mol
    atoms: NDArray[np.int64]
    bonds: NDArray[np.int64]
    coordinates: NDArray[np.float32]


def from_molblock(block: bytes) -> Chem.Mol:
    """Raises `RecordError` with the reason."""
    title, program, _, body = block.split(b"\n", 3)
    # Titles and comments do not matter here, and columns must not shift as stray bytes are decoded.
    text = b"\n".join([b"", program, b"", body]).decode("ascii", "replace").replace("\ufffd", "?").replace("\0", "?")
    declared = _V3000_COUNTS.search(text) if "V30" in text else None
    if declared and max(int(declared[1]), int(declared[2]) - limits.RINGS) > limits.ATOMS:
        raise RecordError(_TOO_LARGE)
    # Only a sanitising parse settles implicit hydrogens and stereochemistry the way RDKit's own readers do. A record
    # with enough bonds to stall that is checked first.
    is_small = body[33:39] == b" V2000" and body[3:6].strip().isdigit() and int(body[3:6]) <= limits.RINGS
    sanitised = try_molblock(text, sanitize=True) if is_small else None
    molecule = sanitised or try_molblock(text)
    if molecule is None:
        if b"M  END" not in body and not re.match(rb"[ \d]{2}\d[ \d]{2}\d", body):
            raise RecordError(f"not an SDF record: it begins with {as_text(block.strip()[:60] or title)!r}")
        cause = (
            "its atom or bond lines are malformed" if b"M  END" in body else "it is cut short, or has no M  END line"
        )
        raise RecordError(f"unreadable record: {cause}")
    _check(molecule)
    if molecule.HasQuery() and any(_is_atom_list(atom) for atom in molecule.GetAtoms()):
        raise RecordError("R group, placeholder or atom list")
    return sanitised or try_molblock(text, sanitize=True) or _sanitised(molecule)


def try_molblock(text: str | bytes, sanitize: bool = False) -> Chem.Mol | None:
    try:
        return Chem.MolFromMolBlock(text, sanitize=sanitize, removeHs=False)
    except (RuntimeError, ValueError, IndexError, OverflowError):
        return None


def from_smiles(smiles: str | None) -> Chem.Mol:
    """Raises `RecordError` with the reason."""
    if not smiles:
        raise RecordError("no SMILES")
    if len(smiles) > 20 * limits.ATOMS:
        raise RecordError(_TOO_LARGE)
    molecule = Chem.MolFromSmiles(smiles, _SMILES_SETTINGS) if smiles.isascii() and smiles.isprintable() else None
    if molecule is None:
        raise RecordError(f"unreadable SMILES: {smiles[:60]}")
    _check(molecule)
    Chem.AssignStereochemistry(_sanitised(molecule), cleanIt=True)
    return molecule


def _check(molecule: Chem.Mol) -> None:
    """Runs before sanitising, whose ring search is what a huge molecule would stall."""
    atoms, bonds = molecule.GetNumAtoms(), molecule.GetNumBonds()
    if not atoms:
        raise RecordError("no atoms")
    if atoms > limits.ATOMS:
        raise RecordError(_TOO_LARGE)
    if bonds > limits.RINGS and bonds - atoms + len(Chem.GetMolFrags(molecule)) > limits.RINGS:
        raise RecordError(f"over the limit of {limits.RINGS} rings")
    if molecule.HasSubstructMatch(_PLACEHOLDER):
        raise RecordError("R group, placeholder or atom list")


def _is_atom_list(atom: Chem.Atom) -> bool:
    return atom.HasQuery() and bool(re.search(r"AtomOr|AtomAtomicNum \d+ !=|not AtomAtomicNum", atom.DescribeQuery()))


def _sanitised(molecule: Chem.Mol) -> Chem.Mol:
    try:
        Chem.SanitizeMol(molecule)
    except (Chem.MolSanitizeException, RuntimeError, ValueError) as error:
        raise RecordError(f"impossible chemistry: {' '.join(str(error).split())[:200]}") from None
    return molecule
