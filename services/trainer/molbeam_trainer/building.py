"""From a data set to a folder that holds a calibrated, scored SavedModel."""

from importlib.metadata import version as library_version
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from molbeam import records, rest
from molbeam.catalog import Catalog
from molbeam.console import log
from molbeam.errors import UserError
from molbeam.files import temporary_folder
from molbeam.learning.saved_model import LoadedModel
from molbeam.learning.training import Checkpoints, Fit, Training
from molbeam.manifests import DatasetManifest, Signature
from molbeam.recipes import Recipe
from molbeam_trainer import calibration, evaluation
from molbeam_trainer.dataset import Dataset
from molbeam_trainer.export import ServingGraph, answer

_LIBRARIES = ("tensorflow", "tensorflow-transform", "apache-beam", "rdkit", "pyarrow", "numpy")


def prepare_devices() -> None:
    tf.config.experimental.enable_op_determinism()
    if gpus := tf.config.list_physical_devices("GPU"):
        log.info("train: using %s", tf.config.experimental.get_device_details(gpus[0]).get("device_name", "the GPU"))


def _usable(table: pa.Table, fit: Fit, split: str) -> dict[str, pa.Table]:
    """Each signature's records. One that no held-out record can feed could be neither calibrated nor scored."""
    tables = {name: table.filter(records.has_inputs(table, inputs)) for name, inputs in fit.signatures.items()}
    if not len(tables["serving_default"]):
        raise UserError(f"No record of the {split} split has the inputs that the model needs. Add more records.")
    return {name: rows for name, rows in tables.items() if len(rows)}


def _export_and_score(
    recipe: Recipe, dataset: Dataset, training: Training, fit: Fit, folder: Path
) -> dict[str, pa.Table]:
    """Saves the model, and returns each signature's held-out records with its answers."""
    scale, folds = dataset.scale, fit.out_of_fold
    if folds:
        table = dataset.raw("train", "eval", "test").take(folds.rows)
        label = scale.standardise(table["label"].to_numpy()).numpy()
        factors = {"serving_default": calibration.conformal_factor(folds.estimate, label)}
        ServingGraph(recipe, fit, dataset.transform_folder, scale).save(folder, factors, {"serving_default": table[:4]})
        answers = answer(folds.estimate, calibration.cross_fold_factors(folds.estimate, label, folds.fold), scale)
        return {"serving_default": evaluation.with_answers(table, answers)}

    calibrating, testing = _usable(dataset.raw("eval"), fit, "eval"), _usable(dataset.raw("test"), fit, "test")
    kept = {name: inputs for name, inputs in fit.signatures.items() if name in calibrating and name in testing}
    graph = ServingGraph(recipe, Fit(fit.network, kept), dataset.transform_folder, scale)
    factors = {
        name: calibration.conformal_factor(
            graph.estimate(name, table), scale.standardise(table["label"].to_numpy()).numpy()
        )
        for name, table in calibrating.items()
        if name in kept
    }
    if len(calibrating["serving_default"]) < calibration.FEWEST_RECORDS:
        training.note("The eval split is too small to calibrate a 90% interval; the intervals are probably too narrow.")
    graph.save(folder, factors, {name: calibrating[name][:4] for name in kept})
    # The scores are the export's own, so they cover the transform and the way back to the label's units too.
    model = LoadedModel(folder)
    return {
        name: evaluation.with_answers(
            table, evaluation.served_answers(model, name, recipe.inputs_named(kept[name]), table)
        )
        for name, table in testing.items()
        if name in kept
    }


def build(
    catalog: Catalog, recipe: Recipe, manifest: DatasetManifest, checkpoints: Checkpoints, folder: Path
) -> dict[str, Any]:
    """Fills `folder`, and returns what the model's manifest has to say of it."""
    prepare_devices()
    with temporary_folder() as data_folder:
        dataset = Dataset(catalog, manifest, data_folder)
        log.info("train: learning %s from %s records", recipe.label, f"{dataset.learned.count:,}")
        training = Training(recipe.settings, dataset.splits, checkpoints)
        fit = recipe.fit(training)
        answered = _export_and_score(recipe, dataset, training, fit, folder)
        held_out = answered["serving_default"]
        baselines = evaluation.baselines(recipe, dataset, held_out, fit.out_of_fold)
        dataset.write_identities(folder / "learned.parquet")
    pq.write_table(
        held_out.append_column("mean", pa.array(baselines["mean"])), folder / "held_out.parquet", compression="zstd"
    )
    curves = {stage: [point.model_dump() for point in curve] for stage, curve in training.curves.items()}
    (folder / "curves.json").write_bytes(orjson.dumps({"unit": dataset.scale.deviation, "stages": curves}))
    inputs = recipe.inputs_named(fit.signatures["serving_default"])
    candidates = [
        rest.body(held_out.slice(row, 1), inputs) for row in np.flatnonzero(held_out["in_domain"].to_numpy())[:50]
    ]
    (folder / "example.json").write_bytes(min(candidates or [rest.body(held_out[:1], inputs)], key=len))
    return {
        "scored_on": "out-of-fold" if fit.out_of_fold else "test",
        "signatures": {
            name: Signature(inputs=list(fit.signatures[name]), scores=evaluation.score(table))
            for name, table in answered.items()
        },
        "baselines": {name: evaluation.score(held_out, predicted) for name, predicted in baselines.items()},
        "notes": training.notes,
        "libraries": {name: library_version(name) for name in _LIBRARIES},
    }
