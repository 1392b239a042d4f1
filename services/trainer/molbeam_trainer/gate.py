"""Whether a new version goes live."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf
from numpy.typing import NDArray

from molbeam import records, registry
from molbeam.catalog import Catalog
from molbeam.errors import DamagedOutputError
from molbeam.files import temporary_folder
from molbeam.learning.saved_model import LoadedModel
from molbeam.manifests import Live, ModelManifest, Verdict
from molbeam.recipes import Recipe
from molbeam_trainer import evaluation

FEWEST_GROUPS = 20
WORSE_BEYOND_Z = 2.0
RELATED_BEYOND_Z = 2.33  # chance reaches this one time in a hundred


def _load(catalog: Catalog, model: ModelManifest) -> LoadedModel:
    with temporary_folder() as folder:
        registry.download_saved_model(catalog, model, folder)
        return LoadedModel(folder)


def held_out_records(catalog: Catalog, model: ModelManifest) -> pa.Table:
    with catalog.verified(model.folder, model.files["held_out.parquet"]) as path:
        return pq.read_table(path)


def _errors(model: ModelManifest, table: pa.Table, predicted: NDArray[Any]) -> NDArray[np.float64]:
    """On the scale that the model learned on. A prediction that is no number counts as a very bad one."""
    actual, predicted = table["label"].to_numpy(), predicted.astype(np.float64)
    if model.settings["label_transform"] == "log10":
        actual, predicted = np.log10(actual), np.log10(np.maximum(predicted, 1e-30))
    return np.nan_to_num(np.abs(predicted - actual), nan=1e30, posinf=1e30)


def _groups(table: pa.Table) -> NDArray[np.int64]:
    return np.unique(table["split_key"].to_numpy(), return_inverse=True)[1]


def _ranks(values: NDArray[Any]) -> NDArray[np.float64]:
    _, place, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - ties / 2)[place]


def why_no_better_than_mean(model: ModelManifest, table: pa.Table) -> str | None:
    predicted, mean = table["prediction"].to_numpy(), table["mean"].to_numpy()
    own, plain = (math.sqrt(np.square(_errors(model, table, values)).mean()) for values in (predicted, mean))
    if own >= plain:
        return f"it does not beat the mean: RMSE {own:.4g} against {plain:.4g}"
    # Half of all useless models edge past the mean by luck, but their ranking of the labels stays random.
    groups = _groups(table).max() + 1
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.nan_to_num(np.corrcoef(_ranks(predicted), _ranks(table["label"].to_numpy()))[0, 1])
    if groups >= FEWEST_GROUPS and correlation * math.sqrt(groups - 1) < RELATED_BEYOND_Z:
        return f"it does not beat the mean beyond chance: rank correlation {correlation:.2f} on {len(table):,} records"
    return None


def _excess_z(new: NDArray[np.float64], old: NDArray[np.float64], group: NDArray[np.int64]) -> float:
    """How many standard errors worse the new errors are, with related records counted once."""
    excess = np.bincount(group, new - old - 1e-6 * old)
    return float(excess.mean() / (excess.std(ddof=1) / math.sqrt(len(excess)) + 1e-300))


def _fair_predictions(catalog: Catalog, recipe: Recipe, live: ModelManifest, table: pa.Table) -> NDArray[np.float64]:
    """The live version's predictions for the records, from weights that never saw them. NaN where there is none."""
    predicted, seen = np.full(len(table), np.nan), np.zeros(len(table), bool)
    with catalog.verified(live.folder, live.files["learned.parquet"]) as path:
        for batch in pq.ParquetFile(path).iter_batches(1 << 20):
            seen |= pc.is_in(table["identity"], batch["identity"]).to_numpy()
    names, served = live.signatures["serving_default"].inputs, _load(catalog, live)
    if set(names) <= set(table.column_names) and (rows := ~seen & records.has_inputs(table, names)).any():
        try:
            answers = evaluation.served_answers(
                served, "serving_default", recipe.inputs_named(names), table.filter(rows)
            )
            predicted[rows] = answers["prediction"]
        except (ValueError, TypeError, tf.errors.InvalidArgumentError):  # an edited recipe's inputs have changed shape
            return predicted
    if live.scored_on == "out-of-fold":  # it learned from all of its records, but its folds did not

        def keys(rows: pa.Table) -> list[tuple[Any, ...]]:
            return list(zip(*(rows[name].to_pylist() for name in ("identity", "id")), strict=True))

        earlier = held_out_records(catalog, live)
        known = dict(zip(keys(earlier), earlier["prediction"].to_pylist(), strict=True))
        predicted[seen] = [known.get(key, np.nan) for key in keys(table.filter(seen))]
    return predicted


def _compare(catalog: Catalog, recipe: Recipe, model: ModelManifest, live: ModelManifest, table: pa.Table) -> Verdict:
    theirs = _fair_predictions(catalog, recipe, live, table)
    table, theirs = table.filter(~np.isnan(theirs)), theirs[~np.isnan(theirs)]
    group = _groups(table)
    changed = ". Its inputs differ from that version's, so callers must change" * (model.inputs != live.inputs)
    if len(np.unique(group)) < FEWEST_GROUPS:
        reason = f"it beats the mean; too few records ({len(table)}) that neither trained on to compare with version"
        return Verdict(promoted=True, reason=f"{reason} {live.version}{changed}", compared_with=live.version)
    ours = table["prediction"].to_numpy()
    new, old = _errors(model, table, ours), _errors(model, table, theirs)
    is_worse = max(_excess_z(new, old, group), _excess_z(new**2, old**2, group)) > WORSE_BEYOND_Z
    scores = {"new": evaluation.score(table, ours), "live": evaluation.score(table, theirs)}
    figures = ", ".join(
        f"{name.upper()} {getattr(scores['new'], name).value:.4g} against {getattr(scores['live'], name).value:.4g}"
        for name in ("mae", "rmse")
    )
    reason = (
        f"it is {'' if is_worse else 'not '}worse than version {live.version} beyond noise: {figures}, "
        f"on {len(table):,} records that neither trained on{'' if is_worse else changed}"
    )
    return Verdict(promoted=not is_worse, reason=reason, compared_with=live.version, comparison=scores)


def _judge(catalog: Catalog, recipe: Recipe, model: ModelManifest, state: Live | None) -> Verdict:
    def refused(reason: str) -> Verdict:
        return Verdict(promoted=False, reason=reason)

    live = catalog.manifest(ModelManifest, str(state.version)) if state else None
    table = held_out_records(catalog, model)
    try:
        _load(catalog, model)
    except (tf.errors.OpError, OSError, RuntimeError) as error:
        return refused(f"it does not load and answer its warm-up: {str(error)[:300]}")
    if live and not live.synthetic:
        if model.synthetic:
            return refused(
                f"a model of the synthetic sample never replaces version {live.version}, trained on real data"
            )
        if (live.recipe, live.label.casefold()) != (model.recipe, model.label.casefold()):
            return refused(f"version {live.version} predicts {live.label} with {live.recipe}; choose another --name")
    if reason := why_no_better_than_mean(model, table):
        return refused(reason)
    if state and state.held:
        return refused(f"version {state.version} is held after a rollback, until the next `molbeam promote`")
    if live is None or live.synthetic:
        replaced = (
            f"version {live.version} was trained on the synthetic sample" if live else "no other version was live"
        )
        return Verdict(promoted=True, reason=f"it beats the mean, and {replaced}")
    try:
        return _compare(catalog, recipe, model, live, table)
    except DamagedOutputError:
        return Verdict(promoted=True, reason=f"it beats the mean, and version {live.version} is damaged")


def decide(catalog: Catalog, recipe: Recipe, model: ModelManifest) -> Verdict:
    """Judges the version, moves `live.json` if it passes, and stores the verdict. Safe to repeat after a kill."""
    verdicts: list[Verdict] = []

    def step(state: Live | None) -> Live | None:
        if state and model.version in (state.version, *state.history):
            verdicts.append(
                Verdict(promoted=True, reason=state.reason if state.version == model.version else "it was live")
            )
            return None
        verdicts.append(_judge(catalog, recipe, model, state))
        return registry.succeeding(state, model.version, verdicts[-1].reason) if verdicts[-1].promoted else None

    registry.update_live(catalog, step)
    catalog.create(f"{model.folder}/verdict.json", verdicts[-1])
    return registry.verdict(catalog, model.version) or verdicts[-1]
