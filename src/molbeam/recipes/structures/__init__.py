"""Any numeric property, from a molecule's bonds and, where they help, its coordinates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from molbeam.errors import BadFileError
from molbeam.formats import smiles
from molbeam.formats.documents import Chunk, Document
from molbeam.formats.fields import Fields, spellings
from molbeam.formats.sdf import cutting as sdf
from molbeam.formats.sdf.block import SdfBlock
from molbeam.formats.table import cutting as tables
from molbeam.formats.table.rows import Rows
from molbeam.recipes.base import Need, Tensors
from molbeam.recipes.chemical import SdfRecipe
from molbeam.records import Input, stacked
from molbeam.settings import Settings, Widths, setting

if TYPE_CHECKING:
    import optuna

    from molbeam.learning.training import Fit, Training

GRAPH_INPUTS = ("parent_atoms", "parent_bonds", "descriptors")
GEOMETRY_INPUTS = ("atoms", "bonds", "coordinates")
_ID_COLUMNS = ("id", "name", "compound_id", "cid", "title")
_SDF_CHUNK_BYTES = 4 << 20  # about a second's work, so that a small library still uses every core


class StructureSettings(Settings):
    smiles_field: str | None = setting(None, "A table's SMILES column. Default: one called smiles.", "file")
    keep_salts: bool = setting(False, "Keep counter-ions and solvents in graph-only models.", "reading")
    split: Literal["skeleton", "scaffold"] = setting("skeleton", "What keeps molecules on one side.", "data")
    geometry: Literal["auto", "on", "off"] = setting("auto", "Use 3D coordinates; auto tries both.", "model")
    hidden_units: Widths = setting([64, 64, 64], "One width for each round of message passing.", "model", min_length=1)


class Structures(SdfRecipe):
    name = "structures"
    settings_class = StructureSettings
    settings: StructureSettings
    suffixes = (*sdf.SUFFIXES, *smiles.SUFFIXES, *tables.SUFFIXES)
    inputs = (
        Input("parent_atoms", "int64", (None, 5)),
        Input("parent_bonds", "int64", (None, 4)),
        Input("descriptors", "float32", (94,)),
        Input("atoms", "int64", (None, 5)),
        Input("bonds", "int64", (None, 4)),
        Input("coordinates", "float32", (None, 3)),
    )
    shown = ("smiles",)
    cross_validate_below = 3000

    def _smiles_names(self) -> Sequence[str]:
        return [self.settings.smiles_field] if self.settings.smiles_field else smiles.COLUMN_NAMES

    def cut(self, document: Document) -> Iterator[Chunk]:
        if document.suffix in smiles.SUFFIXES:
            return smiles.cut(document, self.settings)
        if document.suffix in tables.SUFFIXES:
            columns = tables.Columns(numeric=[self.label], other=self._smiles_names())
            return tables.cut(document, columns, self.settings, smiles.CHUNK_BYTES)
        return sdf.cut(document, self.settings.encoding, _SDF_CHUNK_BYTES)

    def fields(self, chunk: Chunk) -> Fields:
        return Rows(chunk) if chunk.layout else super().fields(chunk)

    def reading_speed(self, name: str) -> float:
        return 5e4 if name.lower().removesuffix(".gz").endswith((*smiles.SUFFIXES, *tables.SUFFIXES)) else 5e6

    def read(self, chunk: Chunk, need: Need) -> pa.Table:
        if chunk.layout:
            return self._read_rows(chunk, need)
        return stacked(self._read_block(block, need) for block in self.blocks(chunk))

    def _read_block(self, block: SdfBlock, need: Need) -> pa.Table:
        from molbeam.formats.molecules import from_molblock
        from molbeam.formats.sdf.conformers import read_conformers

        wanted = self._wanted(block, need)
        conformers = read_conformers(block, wanted)
        columns = self._columns(lambda at: conformers.get(at) or from_molblock(block.molblock(at)), wanted, need)
        return self.records(block, need, columns, self.default_id(block))

    def _read_rows(self, chunk: Chunk, need: Need) -> pa.Table:
        from molbeam.formats.molecules import from_smiles

        rows = Rows(
            chunk, [*self._smiles_names(), *_ID_COLUMNS, self.label, self.settings.id_field or "", *self.settings.keep]
        )
        column = next((name for name in self._smiles_names() if spellings(name, rows.names)), None)
        if column is None:
            raise BadFileError(
                f"None of the columns {', '.join(rows.names)} is called smiles. Name it with --smiles-field."
            )
        default_id = next((rows.texts(name) for name in _ID_COLUMNS if rows.has(name)), None)
        texts = rows.texts(column).to_pylist()
        columns = self._columns(lambda at: from_smiles(texts[at]), self._wanted(rows, need), need)
        table = self.records(rows, need, columns, default_id)
        return table.set_column(table.column_names.index("error"), "error", pc.coalesce(rows.errors, table["error"]))

    def _wanted(self, fields: Fields, need: Need) -> NDArray[np.bool_]:
        """Most of a library may have no label, and training need not featurise those records."""
        if need.purpose != "train":
            return np.ones(len(fields), bool)
        return np.asarray(pc.is_valid(fields.numbers(self.label)[0]))

    def _columns(self, parse: Callable[[int], Any], wanted: NDArray[np.bool_], need: Need) -> dict[str, list[Any]]:
        from molbeam.recipes.structures.facts import describe_each

        return describe_each(parse, wanted, need, self.settings.keep_salts, self.settings.split == "scaffold")

    def preprocessing_fn(self, inputs: Tensors) -> Tensors:
        import tensorflow as tf
        import tensorflow_transform as tft

        # Counts and areas have long tails, which asinh tames. The model judges the domain, from the graph.
        scaled = tft.scale_to_z_score(tf.asinh(inputs["descriptors"] / 5), elementwise=True)
        return {"descriptors": scaled, "in_domain": tf.ones(tf.shape(scaled)[:1], tf.int64)}

    def signatures(self) -> dict[str, Sequence[str]]:
        return {"serving_default": GEOMETRY_INPUTS if self.settings.geometry == "on" else GRAPH_INPUTS}

    def fit(self, training: "Training") -> "Fit":
        from molbeam.recipes.structures.model.fitting import fit

        return fit(training, self.settings.geometry)

    def baseline_features(self, features: Tensors) -> Any:
        """The count of each element."""
        import tensorflow as tf

        atoms = features["parent_atoms"]
        hydrogens = tf.cast(tf.reduce_sum(atoms[:, :, 2], 1, keepdims=True), tf.float32)
        return tf.concat([hydrogens, tf.reduce_sum(tf.one_hot(atoms[:, :, 0] - 1, 54), 1)], 1)

    def search_space(self, trial: "optuna.Trial") -> dict[str, Any]:
        width = trial.suggest_categorical("width", [32, 64, 96, 128])
        return {
            "hidden_units": [width] * trial.suggest_int("rounds", 2, 5),
            "batch_size": trial.suggest_categorical("batch_size", [16, 32, 64]),
            "learning_rate": trial.suggest_float("learning_rate", 1e-3, 1e-2, log=True),
        }

    def slices(self, records: pa.Table) -> dict[str, Any]:
        return {"heavy atoms": np.asarray(pc.list_value_length(records["parent_atoms"])) // 5}

    def draw(self, record: Mapping[str, Any]) -> str | None:
        from rdkit import Chem
        from rdkit.Chem.Draw import rdMolDraw2D

        molecule = Chem.MolFromSmiles(record["smiles"])
        if molecule is None or molecule.GetNumAtoms() > 200:
            return None
        canvas = rdMolDraw2D.MolDraw2DSVG(260, 180)
        rdMolDraw2D.PrepareAndDrawMolecule(canvas, molecule)
        canvas.FinishDrawing()
        return canvas.GetDrawingText()
