"""Searching a recipe's settings with Optuna. The test split takes no part."""

from pathlib import Path

import numpy as np
import optuna
import yaml
from optuna.trial import TrialState

from molbeam import runs
from molbeam.catalog import Catalog
from molbeam.commands import Summary
from molbeam.console import log
from molbeam.errors import UserError
from molbeam.files import atomic, temporary_folder
from molbeam.learning.examples import join
from molbeam.learning.training import CurvePoint, Training
from molbeam.manifests import DatasetManifest, Document, code_digest, digest
from molbeam.recipes import Recipe
from molbeam_trainer.building import prepare_devices
from molbeam_trainer.dataset import Dataset
from molbeam_trainer.phase import recipe_for


class TrialRecord(Document):
    """A finished trial. They are replayed into a new study, which is how a search survives interruption."""

    settings: dict[str, object]
    parameters: dict[str, int | float | str | bool | None]
    distributions: dict[str, str]
    checks: dict[int, float]
    mae: float | None  # None when pruned

    def frozen(self) -> optuna.trial.FrozenTrial:
        return optuna.trial.create_trial(
            state=TrialState.PRUNED if self.mae is None else TrialState.COMPLETE,
            value=self.mae,
            params=self.parameters,
            distributions={
                name: optuna.distributions.json_to_distribution(text) for name, text in self.distributions.items()
            },
            intermediate_values=self.checks,
        )


def _error(recipe: Recipe, dataset: Dataset, trial: optuna.Trial, checks: dict[int, float]) -> float | None:
    """The mean absolute error on the eval split, or over the folds where a data set has no splits."""

    def on_check(stage: str, point: CurvePoint) -> None:
        checks[len(checks)] = error = (point.validation or point.train) * dataset.scale.deviation
        trial.report(error, len(checks) - 1)
        if trial.should_prune():
            raise optuna.TrialPruned

    try:
        fit = recipe.fit(Training(recipe.settings, dataset.splits, on_check=on_check))
    except optuna.TrialPruned:
        return None
    if fit.out_of_fold:
        label = dataset.learned.columns(lambda _, extras: extras["label"])
        errors = fit.out_of_fold.estimate.value - label[fit.out_of_fold.rows]
    else:
        network = fit.network
        batches = (
            dataset.splits["eval"].batches().map(lambda x, extras: network(network.prepare(x)).value - extras["label"])
        )
        errors = join(batches.as_numpy_iterator())
    return float(np.nanmean(np.abs(errors)) * dataset.scale.deviation)


def _run_trial(recipe: Recipe, dataset: Dataset, earlier: list[TrialRecord]) -> TrialRecord:
    # Seeding by the trial's number makes an interrupted search go on exactly as an unbroken one would.
    sampler = optuna.samplers.TPESampler(seed=(recipe.settings.seed + len(earlier)) % 2**32, n_startup_trials=5)
    study = optuna.create_study(
        sampler=sampler, pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=20)
    )
    study.add_trials([record.frozen() for record in earlier])
    trial = study.ask()
    # The first trial is the settings as they stand, so that a search never ends worse than it began.
    proposed = recipe.search_space(trial) if earlier else {}
    tried = {name: value for name, value in proposed.items() if not recipe.settings.given(name)}
    checks: dict[int, float] = {}
    mae = _error(recipe.with_settings(tried), dataset, trial, checks)
    distributions = {
        name: optuna.distributions.distribution_to_json(kind) for name, kind in trial.distributions.items()
    }
    return TrialRecord(settings=tried, parameters=trial.params, distributions=distributions, checks=checks, mae=mae)


def tune(recipe: Recipe, trials: int, output: Path) -> Summary:
    settings = recipe.settings
    if trials < 1:
        raise UserError("--trials must be at least 1.")
    catalog = Catalog.open(settings.store, recipe.model_name, settings.wait)
    manifest = catalog.require(DatasetManifest, runs.Run(catalog, settings, "train").upstream())
    recipe = recipe_for(recipe, manifest)
    search = digest(manifest.digest, settings.within("model"), code_digest(recipe.code_files("model")))
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    prepare_devices()
    records: list[TrialRecord] = []
    with temporary_folder() as folder:
        dataset = Dataset(catalog, manifest, folder)
        for number in range(trials):
            path = f"tuning/{search}/{number}.json"
            stored = catalog.read(path, TrialRecord)
            records.append(record := stored or _run_trial(recipe, dataset, records))
            if not stored:
                catalog.write(path, record)
            result = "pruned" if record.mae is None else f"MAE {record.mae:.4g}"
            log.info(
                "tune: trial %d%s: %s with %s",
                number,
                " (stored)" * bool(stored),
                result,
                record.settings or "the defaults",
            )
    best = min((record for record in records if record.mae is not None), key=lambda record: record.mae or 0)
    defaults = recipe.settings_class.model_construct().within("file", "reading", "data", "model")
    chosen = {
        name: value
        for name, value in recipe.settings.model_dump(mode="json").items()
        if defaults.get(name, value) != value
    }
    with atomic(output) as draft:
        draft.write_text(yaml.safe_dump({"recipe": settings.recipe} | chosen | best.settings, sort_keys=False))
    pruned = sum(record.mae is None for record in records)
    text = (
        f"tune: best of {trials} trials ({pruned} pruned): eval MAE {best.mae:.4g}, from {records[0].mae:.4g}\n"
        f"  wrote {output}; train with it: molbeam train --config {output}"
    )
    return Summary(
        text, {"trials": trials, "pruned": pruned, "mae": best.mae, "settings": best.settings, "config": str(output)}
    )
