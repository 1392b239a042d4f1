"""Training checkpoints, kept in the store so that a replacement pod can resume."""

import io
import zipfile
from dataclasses import dataclass

import numpy as np

from molbeam.catalog import Catalog
from molbeam.learning.training import Arrays, Position
from molbeam.manifests import digest


@dataclass(frozen=True)
class StoredCheckpoints:
    catalog: Catalog
    model_digest: str

    def _key(self, stage: str) -> str:
        return self.catalog.key(f"checkpoints/{self.model_digest}/{digest(stage)}.npz")

    def load(self, stage: str) -> tuple[Position, Arrays] | None:
        data = self.catalog.store.read(self._key(stage))
        try:
            with np.load(io.BytesIO(data or b"")) as archive:
                arrays = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
                return Position.model_validate_json(str(archive["position"])), arrays
        except (zipfile.BadZipFile, EOFError, ValueError, KeyError):  # absent or damaged: the stage starts again
            return None

    def save(self, stage: str, position: Position, arrays: Arrays) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, *arrays, position=position.model_dump_json())
        self.catalog.store.write(self._key(stage), buffer.getvalue())

    def discard(self) -> None:
        self.catalog.delete_below(f"checkpoints/{self.model_digest}")
