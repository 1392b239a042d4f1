"""The worked example: a molecule's energy from its counts of C, H, O and N."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from molbeam.formats.documents import Chunk
from molbeam.formats.sdf.block import SdfBlock
from molbeam.formats.sdf.topology import Topology, read_topology
from molbeam.recipes.base import Need, Tensors
from molbeam.recipes.chemical import SdfRecipe
from molbeam.records import Input, mix, stacked

if TYPE_CHECKING:
    from molbeam.learning.network import Network
    from molbeam.learning.training import Schedule

COUNTED = {"TotalC": 6, "TotalH": 1, "TotalO": 8, "TotalN": 7}
_ELEMENTS = 128
_ELEMENT_KEYS = mix(np.arange(_ELEMENTS))
_ROUNDS = 3


def chemistry_keys(topology: Topology, records: int) -> NDArray[np.int64]:
    """A hash of each record's elements and bonds, by colour refinement.

    Bond orders are left out, since the hydrogens imply them and Kekulé forms disagree on them.
    """
    colour = _ELEMENT_KEYS[topology.element]
    for _ in range(_ROUNDS):
        around = colour * np.uint64(0x9E3779B97F4A7C15)
        np.add.at(around, topology.begin, colour[topology.end])
        np.add.at(around, topology.end, colour[topology.begin])
        colour = mix(around)
    keys = np.zeros(records, np.uint64)
    np.add.at(keys, topology.record, colour)
    return keys.view(np.int64)


class Molecules(SdfRecipe):
    name = "molecules"
    inputs = tuple(Input(name, "int64") for name in COUNTED)
    reads_in_threads = True

    def reading_speed(self, name: str) -> float:
        return 200e6

    def read(self, chunk: Chunk, need: Need) -> pa.Table:
        return stacked(self._read_block(block, need) for block in self.blocks(chunk))

    def _read_block(self, block: SdfBlock, need: Need) -> pa.Table:
        topology, errors = read_topology(block)
        # Only the elements that occur get a column, so that a block of tiny records stays small.
        present = np.flatnonzero(
            np.bincount([*COUNTED.values()], minlength=_ELEMENTS) + np.bincount(topology.element, minlength=_ELEMENTS)
        )
        place = np.zeros(_ELEMENTS, np.int64)
        place[present] = np.arange(len(present))
        cells = topology.record * len(present) + place[topology.element]
        counts = np.bincount(cells, minlength=len(block) * len(present)).reshape(len(block), len(present))
        record, column = np.nonzero(counts)
        columns = {name: counts[:, place[element]] for name, element in COUNTED.items()} | {
            "error": [errors.get(index) for index in range(len(block))] if errors else None,
            "traits": pa.ListArray.from_arrays(np.searchsorted(record, np.arange(len(block) + 1)), present[column]),
            "split_key": None if need.purpose == "predict" else chemistry_keys(topology, len(block)),
        }
        return self.records(block, need, columns, self.default_id(block))

    def advice(self) -> str | None:
        if self.settings.label is None:
            return None
        return (
            "the molecules recipe sees only the counts of C, H, O and N, so it cannot tell isomers, conformers or "
            f"other elements apart. For a model of the structure, use `molbeam run structures --label {self.label}`."
        )

    def preprocessing_fn(self, inputs: Tensors) -> Tensors:
        import tensorflow as tf
        import tensorflow_transform as tft

        counts = tf.cast(tf.stack([inputs[name] for name in COUNTED], axis=1), tf.float32)
        carbon, hydrogen, oxygen, nitrogen = tf.unstack(counts, axis=1)
        # Rings plus double bonds: it drives the energy, and is a small difference of large counts.
        unsaturation = carbon + (nitrogen - hydrogen) / 2 + 1
        shares = (
            tf.stack([hydrogen, oxygen, nitrogen, unsaturation], 1) / (tf.abs(carbon + oxygen + nitrogen) + 1)[:, None]
        )
        return {
            "scaled_counts": tft.scale_to_0_1(counts, elementwise=True),
            "composition": tft.scale_to_z_score(
                tf.concat([counts, unsaturation[:, None], shares], 1), elementwise=True
            ),
        }

    def network(self) -> "Network":
        from molbeam.learning.network import DenseNetwork

        return DenseNetwork(self.settings.hidden_units, members=6, knee=3.0)

    def schedule(self, examples: int) -> "Schedule":
        from molbeam.learning.training import Schedule

        return Schedule.for_size(
            examples, self.settings, visits=900_000, batch_size=256, most_epochs=70, learning_rate=0.02
        )

    def slices(self, records: pa.Table) -> dict[str, Any]:
        return {"C, N and O atoms": sum(records[name].to_numpy() for name in ("TotalC", "TotalN", "TotalO"))}
