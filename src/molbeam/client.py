"""Predictions for molecules from a running server, over REST. Needs RDKit, and neither TensorFlow nor Beam."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import requests

from molbeam import reading, records, rest
from molbeam.errors import UnavailableError, UserError
from molbeam.formats.documents import Chunk
from molbeam.recipes import BUILT_IN, Need, find_recipe
from molbeam.sources import InputFile

if TYPE_CHECKING:
    from rdkit.Chem import Mol

_TIMEOUT_SECONDS = 60


class Prediction(NamedTuple):
    """A record that cannot be used has an `error` and no values."""

    id: str
    prediction: float | None = None
    lower: float | None = None
    upper: float | None = None
    in_domain: bool | None = None
    error: str | None = None


class Client:
    def __init__(self, model: str = "structures", url: str = "http://127.0.0.1:8501") -> None:
        self._url, self._session = f"{url.rstrip('/')}/v1/models/{model}", requests.Session()

    def _call(self, path: str, body: bytes | None = None) -> Any:
        try:
            reply = self._session.request(
                "POST" if body else "GET", self._url + path, data=body, timeout=_TIMEOUT_SECONDS
            )
        except requests.RequestException as error:
            raise UnavailableError(
                f"No server answers ({type(error).__name__}). Start one with `molbeam serve`."
            ) from None
        if not reply.ok:
            raise UserError(f"The server answered HTTP {reply.status_code}: {reply.text[:500]}")
        return reply.json()

    def predict(self, molecules: "str | os.PathLike[str] | Iterable[Mol | None]") -> list[Prediction]:
        """One prediction for each record of a file, or each RDKit molecule, in order, all from one version."""
        metadata = self._call("/metadata")
        path = f"/versions/{metadata['model_spec']['version']}:predict"
        # The model says how records were read for it, so no setting can differ between training and here.
        about = json.loads(
            self._call(path, rest.encode({"signature_name": "about", "instances": [""]}))["predictions"][0]
        )
        if about["recipe"] not in BUILT_IN:
            raise UserError(
                f"This model has a recipe of its own, {about['recipe']}. Use `molbeam request` or `molbeam predict`."
            )
        kind = find_recipe(about["recipe"])
        recipe = kind(kind.settings_class.model_construct(**about["settings"]))
        names = frozenset(metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"])
        need, inputs = Need("predict", names, names), recipe.inputs_named(names)
        tables: Iterable[pa.Table]
        if isinstance(molecules, str | os.PathLike):
            tables = reading.read(
                recipe, [InputFile(str(molecules), str(molecules), Path(molecules).stat().st_size)], need
            )
        else:
            text = "".join(_as_sdf(molecules)).encode()
            tables = [reading.numbered(recipe.read(Chunk(text), need), "", 0)] if text else []
        results = []
        for table in tables:
            batches = records.batches(table.filter(records.has_inputs(table, names)), inputs)
            answers = iter(
                [row for batch in batches for row in self._call(path, rest.body(batch, inputs))["predictions"]]
            )
            for identifier, error in zip(table["id"].to_pylist(), table["error"].to_pylist(), strict=True):
                results.append(
                    Prediction(identifier, error=error) if error else Prediction(identifier, **next(answers))
                )
        return results


def _as_sdf(molecules: "Iterable[Mol | None]") -> Iterator[str]:
    """By way of text, so that they are read exactly as a file's records are."""
    from rdkit import Chem

    for molecule in molecules:
        title, _, rest_of_block = Chem.MolToMolBlock(molecule or Chem.Mol()).partition("\n")
        yield f"{title.lstrip('$')}\n{rest_of_block}$$$$\n"
