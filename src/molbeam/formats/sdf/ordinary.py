"""The vectorised path: V2000 records in which every atom has a usual valence, with all its hydrogens drawn.

It takes a record only when RDKit is sure to read the same atoms and bonds from it. Everything else is left to RDKit.
"""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molbeam import limits
from molbeam.formats.sdf.block import Indices, SdfBlock, word


class Atoms(NamedTuple):
    """Those of many records, in order, hydrogens included."""

    record: Indices
    element: Indices
    charge: Indices
    line: Indices


class Bonds(NamedTuple):
    begin: Indices  # a place among the atoms
    end: Indices
    order: Indices
    stereo: NDArray[np.integer]


def select(atoms: Atoms, bonds: Bonds, kept: NDArray[np.bool_]) -> tuple[Atoms, Bonds]:
    """The atoms that are `kept`, and the bonds between them."""
    if kept.all():
        return atoms, bonds
    place, between = np.cumsum(kept) - 1, kept[bonds.begin] & kept[bonds.end]
    renumbered = bonds._replace(begin=place[bonds.begin], end=place[bonds.end])
    return Atoms._make(column[kept] for column in atoms), Bonds._make(column[between] for column in renumbered)


# Atomic number, and for each charge the sums of bond orders that leave no room for an implicit hydrogen.
_ELEMENTS: dict[bytes, tuple[int, dict[int, tuple[int, ...]]]] = {
    b"H": (1, {0: (1,)}),
    b"B": (5, {0: (3,), -1: (4,)}),
    b"C": (6, {0: (4,), -1: (3,), 1: (3,)}),
    b"N": (7, {0: (3,), -1: (2,), 1: (4,)}),
    b"O": (8, {0: (2,), -1: (1,), 1: (3,)}),
    b"F": (9, {0: (1,)}),
    b"Si": (14, {0: (4,)}),
    b"P": (15, {0: (3, 5), 1: (4,)}),
    b"S": (16, {0: (2, 4, 6), -1: (1,), 1: (3,)}),
    b"Cl": (17, {0: (1,)}),
    b"Br": (35, {0: (1,)}),
    b"I": (53, {0: (1,)}),
}
_ATOMIC_NUMBER = np.zeros(1 << 16, np.int64)
_IS_COMPLETE = np.zeros((54, 4, 8), bool)  # by element, charge + 1 (3 for any other), valence
for _symbol, (_number, _valences) in _ELEMENTS.items():
    _ATOMIC_NUMBER[word(_symbol.ljust(2))] = _number
    for _charge, _sums in _valences.items():
        _IS_COMPLETE[_number, _charge + 1, list(_sums)] = True
_CHARGE_OF_CODE = np.full(256, 3)
_CHARGE_OF_CODE[list(b"035")] = (1, 2, 0)

_SPELLING = np.array([word(b"%3d" % number) for number in range(1000)] + [0] * 700, np.uint64)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_COORDINATE_STARTS = [word(start.rjust(8)) for start in (b"0.00", b"-0.00", b"00.00", b"-00.00", b"000.00", b"-000.00")]
_CHARGE_LINE = re.compile(rb"M  CHG  [1-8]((?: [ \d]{2}\d [ -]{2}\d)+)")


def _template(text: bytes, start: int, shortest: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """A line's fixed bytes from `start` on as words, and for each line length the bits to compare. `?` is free."""
    width = -(-len(text) // 8) * 8
    masks = np.zeros((start + len(text) + 2, width), np.uint8)
    for length in range(shortest, start + len(text) + 1, 3):
        masks[length, : length - start] = [0 if byte == ord("?") else 255 for byte in text[: length - start]]
    return np.frombuffer(text.ljust(width), np.uint64), masks.view(np.uint64).T.copy()


_ATOM_TAIL = _template(b" ??  0  ?  ?" + b"  0" * 9, start=30, shortest=39)
_BOND_TAIL = _template(b"  ?  ?" + b"  0" * 3, start=6, shortest=12)


def _fits(words: NDArray[np.uint64], lengths: Indices, template: tuple[Any, Any]) -> NDArray[np.bool_]:
    expected, masks = template
    lengths = np.minimum(lengths, masks.shape[1] - 1)
    difference = np.zeros(len(words), np.uint64)
    for index, mask in enumerate(masks):
        difference |= (words[:, index] ^ expected[index]) & mask[lengths]
    return (difference == 0) & (masks[0][lengths] != 0)


def _three_digits(words: NDArray[np.uint64]) -> Indices:
    """The right-aligned number in each word's first three bytes, or -1."""
    value = ((words & 15) * 100 + (words >> 8 & 15) * 10 + (words >> 16 & 15)).view(np.int64)
    return np.where(_SPELLING[value] == words & 0xFF_FFFF, value, -1)


def _spans(starts: Indices, counts: Indices) -> tuple[Indices, Indices]:
    """Every line of each span, and the span that it belongs to."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(owner)) + (starts - np.cumsum(counts) + counts)[owner], owner


def _atoms(block: SdfBlock, lines: Indices) -> tuple[Indices, Indices, NDArray[np.bool_]]:
    """Each atom's element and charge + 1, and whether its line is plain."""
    starts = block.starts[lines]
    tail = block.read(starts + 30, "V40").view(np.uint8).reshape(-1, 40)
    plain = _fits(tail.view(np.uint64), block.lengths[lines], _ATOM_TAIL)
    plain &= (tail[:, 11] & 0xFC == ord("0")) | (block.lengths[lines] == 39)  # stereo parity
    shapes = block.read(starts, "V30").tobytes().translate(_DIGITS_TO_ZERO)
    fields = np.frombuffer(shapes, [("start", "<u8"), ("end", "<u2")])
    start = fields["start"].copy()
    numeric = np.logical_or.reduce([start == form for form in _COORDINATE_STARTS]) & (fields["end"] == word(b"00"))
    plain &= numeric[0::3] & numeric[1::3] & numeric[2::3]
    return _ATOMIC_NUMBER[tail.view(np.uint64)[:, 0] >> 8 & 0xFFFF], _CHARGE_OF_CODE[tail[:, 8]], plain


def _bonds(block: SdfBlock, lines: Indices, atoms: Indices) -> tuple[Bonds, NDArray[np.bool_]]:
    """The bonds, their ends counted in each record, and whether each line is plain. `atoms` is the record's size."""
    starts = block.starts[lines]
    ends, tail = block.read(starts, "<u8"), block.read(starts + 6, "V16").view(np.uint8).reshape(-1, 16)
    begin, end = _three_digits(ends) - 1, _three_digits(ends >> 24) - 1
    order = tail[:, 2].astype(np.int64) - ord("0")
    plain = _fits(tail.view(np.uint64), block.lengths[lines], _BOND_TAIL) & (tail[:, 5] & 0xF8 == ord("0"))
    plain &= (order >= 1) & (order <= 3) & (begin != end)
    plain &= (np.minimum(begin, end) >= 0) & (np.maximum(begin, end) < atoms)
    return Bonds(begin, end, order, tail[:, 5] & 7), plain


def _apply_charge_lines(properties: bytes, charge: Indices) -> bool:
    """`M  CHG` lines replace all of the atom block's charges. False if the record has any other property line."""
    charge[:] = 1
    for line in properties.splitlines():
        match = _CHARGE_LINE.fullmatch(line)
        if not match or len(match[1]) != 8 * int(line[6:9]):
            return False
        entries = match[1]
        for start in range(0, len(entries), 8):
            atom, value = entries[start : start + 4].lstrip(), entries[start + 4 : start + 8].lstrip()
            if not atom.isdigit() or not 1 <= int(atom) <= len(charge) or value not in (b"1", b"-1"):
                return False
            charge[int(atom) - 1] = int(value) + 1
    return True


def read_ordinary(block: SdfBlock) -> tuple[NDArray[np.bool_], Atoms, Bonds]:
    """Which records are ordinary, and their atoms and bonds."""
    records = np.flatnonzero((block.counts_line >= 0) & (block.molecule_end < block.last))
    start, molecule_end = block.starts[block.counts_line[records]], block.molecule_end[records]
    counts = block.read(start, "<u8")
    atoms, bonds = _three_digits(counts), _three_digits(counts >> 24)
    properties = block.counts_line[records] + 1 + atoms + bonds
    fits = (atoms > 0) & (bonds >= 0) & (bonds < limits.RINGS) & (properties <= molecule_end)
    fits &= (block.read(start + 6, "S3") == b"  0") & (block.read(start + 33, "S7") == b" V2000\n")
    fits &= block.read(block.starts[molecule_end], "S7") == b"M  END\n"
    records, atoms, bonds, properties = records[fits], atoms[fits], bonds[fits], properties[fits]

    atom_lines, atom_owner = _spans(properties - bonds - atoms, atoms)
    bond_lines, bond_owner = _spans(properties - bonds, bonds)
    element, charge, plain_atom = _atoms(block, atom_lines)
    (begin, end, order, stereo), plain_bond = _bonds(block, bond_lines, atoms[bond_owner])
    good = np.ones(len(records), bool)
    good[bond_owner[~plain_bond]] = False
    first_atom = np.cumsum(atoms) - atoms
    plain_atom &= charge != 3
    for index in np.flatnonzero(properties < block.molecule_end[records]):
        own = charge[first_atom[index] : first_atom[index] + atoms[index]]
        good[index] &= _apply_charge_lines(block.lines(properties[index], block.molecule_end[records[index]]), own)

    offset = first_atom[bond_owner]
    begin, end, order = begin * plain_bond + offset, end * plain_bond + offset, order * plain_bond
    valence = np.bincount(begin, order, len(element)) + np.bincount(end, order, len(element))
    complete = _IS_COMPLETE.ravel()[element * 32 + charge * 8 + np.minimum(valence.astype(np.int64), 7)]
    good[atom_owner[~(plain_atom & complete)]] = False
    pairs = np.sort(np.minimum(begin, end) * 1024 + np.abs(begin - end))
    good[atom_owner[pairs[1:][pairs[1:] == pairs[:-1]] // 1024]] = False  # the same bond twice

    ordinary = np.zeros(len(block), bool)
    ordinary[records[good]] = True
    every_atom = Atoms(records[atom_owner], element, charge - 1, atom_lines)
    return ordinary, *select(every_atom, Bonds(begin, end, order, stereo), good[atom_owner])
