"""What the recipes for molecules share: SDF files, PubChem's tags and the bundled sample."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from molbeam.formats.documents import Chunk, Document
from molbeam.formats.fields import Fields
from molbeam.formats.sdf import cutting
from molbeam.formats.sdf.block import SdfBlock
from molbeam.recipes.base import SAMPLES, Recipe


class SdfRecipe(Recipe):
    suffixes: ClassVar[Sequence[str]] = cutting.SUFFIXES
    default_label = "PUBCHEM_MMFF94_ENERGY"
    sample = SAMPLES / "molecules.sdf.gz"

    def cut(self, document: Document) -> Iterator[Chunk]:
        return cutting.cut(document, self.settings.encoding)

    def fields(self, chunk: Chunk) -> Fields:
        return SdfBlock(chunk.data)

    def blocks(self, chunk: Chunk) -> Iterator[SdfBlock]:
        return (SdfBlock(piece, self.settings.decimal) for piece in cutting.pieces(chunk.data))

    @staticmethod
    def default_id(block: SdfBlock) -> pa.Array:
        cid = block.values("PUBCHEM_COMPOUND_CID")
        return pc.if_else(pc.not_equal(cid, "").fill_null(False), cid, block.titles)
