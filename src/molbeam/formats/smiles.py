"""`.smi` files: a SMILES on each line, then a name and more columns. They become chunks of a table."""

import itertools
from collections.abc import Iterator

from molbeam.formats.documents import Chunk, Document, as_text
from molbeam.formats.fields import fold
from molbeam.formats.table.rows import Layout
from molbeam.settings import Settings

SUFFIXES = (".smi", ".smiles")
COLUMN_NAMES = ("smiles", "canonical_smiles", "isomeric_smiles", "smi")
CHUNK_BYTES = 128 << 10  # a SMILES is short, but costs as much to featurise as a molblock


def _lines(document: Document, encoding: str) -> Iterator[str]:
    rest = b""
    for block in document.text_blocks(encoding):
        *lines, rest = (rest + block).split(b"\n")
        yield from (text for line in lines if (text := as_text(line).strip(" \ufeff")).strip() and text[0] != "#")


def _split(line: str, columns: int) -> list[str]:
    """Tabs separate if there are any. Otherwise spaces do, and the last column takes the rest, as names need."""
    if "\t" in line and columns > 2:
        return line.split("\t")
    cells = line.split(None, columns - 1)
    if len(cells) > 1 and cells[1].startswith("|") and "|" in cells[1][1:]:  # an extended SMILES' own block
        extension, _, name = line.split(None, 1)[1][1:].partition("|")
        return [f"{cells[0]} |{extension}|", *name.split(None, max(columns - 2, 0))]
    return cells


def cut(document: Document, settings: Settings) -> Iterator[Chunk]:
    """Without a header, the columns are `smiles`, `name`, and after further tabs `column3`, `column4`..."""
    lines = _lines(document, settings.encoding)
    first = next(lines, "")
    names = [name.strip() for name in first.split("\t" if "\t" in first else None)]
    if not {*map(fold, names)} & {*map(fold, COLUMN_NAMES)}:
        lines = itertools.chain([first] if first else [], lines)
        names = ["smiles", "name", *(f"column{number}" for number in range(3, first.count("\t") + 2))]
    layout = Layout(tuple(names), "\t", decimal=settings.decimal)
    rows: list[str] = []
    size = 0
    for line in lines:
        cells = _split(line, len(names))
        cells += [""] * (len(names) - len(cells))
        rows.append("\t".join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n")
        size += len(line)
        if size >= CHUNK_BYTES:
            yield Chunk("".join(rows).encode(), layout)
            rows, size = [], 0
    if rows:
        yield Chunk("".join(rows).encode(), layout)
