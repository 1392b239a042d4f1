"""Training a structures model: on the splits when there are many labels, and by folds when there are few."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from molbeam.errors import UserError
from molbeam.learning.examples import Examples
from molbeam.learning.network import Estimate, Network
from molbeam.learning.training import Fit, OutOfFold, Training
from molbeam.recipes.structures import GEOMETRY_INPUTS, GRAPH_INPUTS
from molbeam.recipes.structures.model import domain
from molbeam.recipes.structures.model.designs import Design, Trials, fit_kernel, kernel_points, labels
from molbeam.recipes.structures.model.ensemble import Ensemble, with_surprise
from molbeam.recipes.structures.model.environments import Census
from molbeam.recipes.structures.model.graphs import heavy_graph
from molbeam.recipes.structures.model.kernel import KernelModel
from molbeam.records import mix

FOLDS = 5
FEWEST_WITH_GEOMETRY = 20
SHARE_WITH_GEOMETRY = 0.9  # below this, a model that needs 3D would refuse too much of the user's own library
VISITS = 480_000
VISITS_PER_FOLD = 40_000
HELD_OUT_EXAMPLES = 10_000


@dataclass
class _Members:
    """What was trained, and its estimates for examples that it did not learn from."""

    networks: list[Network]
    kernel: KernelModel | None
    label: NDArray[np.float32]
    from_networks: NDArray[np.float32]
    from_kernel: NDArray[np.floating] | None
    signs: NDArray[np.float32]


def _folds(examples: Examples) -> NDArray[np.int64]:
    """Whole groups, the largest first, each into the fold that is smallest so far."""
    keys = mix(examples.columns(lambda _, extras: extras["split_key"]))
    _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    if len(sizes) < FOLDS:
        raise UserError(
            f"The labelled molecules form only {len(sizes)} groups of relatives, and {FOLDS} are needed to "
            "score a model. Add other molecules."
        )
    fold_of, filled = np.zeros(len(sizes), np.int64), np.zeros(FOLDS, np.int64)
    for index in np.argsort(-sizes, kind="stable"):
        fold_of[index] = filled.argmin()
        filled[fold_of[index]] += sizes[index]
    return fold_of[group]


def _signs(census: Census, examples: Examples, design: Design) -> NDArray[np.float32]:
    return examples.columns(lambda x, _: domain.signs(census, heavy_graph(x, design.uses_geometry)))


def _trials(training: Training, splits: Mapping[str, Examples]) -> Trials:
    if not training.cross_validated:
        return Trials(training, splits["train"], splits["eval"])
    judged = _folds(splits["all"]) < 2
    return Trials(training, splits["all"].select(~judged), splits["all"].select(judged))


def _choose(training: Training, geometry: str, is_3d: Mapping[str, NDArray[np.bool_]]) -> Design:
    solid, total = sum(int(mask.sum()) for mask in is_3d.values()), sum(map(len, is_3d.values()))
    share = f"{solid:,} of {total:,} training records are 3D with their hydrogens drawn"
    is_enough = solid >= FEWEST_WITH_GEOMETRY and all(mask.any() for mask in is_3d.values())
    if geometry == "on" and not is_enough:
        raise UserError(
            f"--geometry on needs 3D structures, but only {share}. "
            "Use --geometry auto, or add hydrogens and conformers."
        )
    if geometry == "off" or (geometry == "auto" and not (is_enough and solid >= SHARE_WITH_GEOMETRY * total)):
        cause = (
            "--geometry is off"
            if geometry == "off"
            else f"only {share}"
            if solid
            else "no record is 3D with its hydrogens drawn"
        )
        training.note(f"The model uses the bond graph alone, since {cause}.")
        return _trials(training, training.splits).best_graph_design()
    trials = _trials(training, {name: training.examples(name).select(mask) for name, mask in is_3d.items()})
    design = trials.best_graph_design()
    wins, evidence = (True, "--geometry is on") if geometry == "on" else trials.geometry_wins(design)
    if not wins:
        training.note(f"The model uses the bond graph alone, since geometry does not clearly help: {evidence}.")
        return design
    left_out = f" {share}; the others are left out." if solid < total else ""
    training.note(f"The model uses geometry, and needs 3D records with hydrogens: {evidence}.{left_out}")
    return replace(design, uses_geometry=True)


def _train_on_splits(
    training: Training, design: Design, train: Examples, validation: Examples, census: Census
) -> _Members:
    # A graph alone is cheap and overfits sooner, so the same budget goes further on several networks than on one.
    count = 1 if design.uses_geometry or train.count > VISITS / 10 else 3
    schedule = design.schedule(training, train, VISITS if count == 1 else VISITS * 2 // 3, 60)
    networks = [training.train(f"network {number + 1}", design, train, schedule, validation) for number in range(count)]
    held_out = validation.sample(HELD_OUT_EXAMPLES)
    value, surprise = np.mean([training.estimate(network, held_out)[:2] for network in networks], 0)
    kernel = None if design.uses_geometry else fit_kernel(train)
    from_kernel = None
    if kernel is not None:
        descriptors, prints = kernel_points(held_out)
        from_kernel = np.concatenate(
            [kernel((descriptors[at : at + 1000], prints[at : at + 1000])) for at in range(0, len(prints), 1000)]
        )
    return _Members(
        networks,
        kernel,
        labels(held_out),
        value,
        from_kernel,
        with_surprise(_signs(census, held_out, design), surprise).numpy(),
    )


def _train_by_folds(training: Training, design: Design, examples: Examples, fold: NDArray[np.int64]) -> _Members:
    """No fold's network sees its held-out part even to stop. Together they learn from every label."""
    networks, values, signs = [], [], []
    for number in range(FOLDS):
        learning, held_out = examples.select(fold != number), examples.select(fold == number)
        schedule = design.schedule(training, learning, VISITS_PER_FOLD, 60)
        networks.append(training.train(f"fold {number + 1} of {FOLDS}", design, learning, schedule))
        estimate = training.estimate(networks[-1], held_out)
        values.append(estimate.value)
        signs.append(
            with_surprise(
                _signs(domain.take_census(learning, design.uses_geometry), held_out, design), estimate.spread
            ).numpy()
        )
    order = np.argsort(np.argsort(fold, kind="stable"))
    kernel = None if design.uses_geometry else fit_kernel(examples)
    from_kernel = None if kernel is None else kernel.out_of_fold(fold)
    return _Members(
        networks, kernel, labels(examples), np.concatenate(values)[order], from_kernel, np.concatenate(signs)[order]
    )


def _blend(members: _Members) -> tuple[float, NDArray[np.float32]]:
    """The kernel model's share, by least squares on the held-out examples, and the blend's estimates for them."""
    if members.from_kernel is None:
        return 0.0, members.from_networks
    difference = members.from_kernel - members.from_networks
    best = difference @ (members.label - members.from_networks) / (difference @ difference + 1e-12)
    share = round(float(np.clip(best, 0, 1)), 1)
    return share, (members.from_networks + share * difference).astype(np.float32)


def fit(training: Training, geometry: str) -> Fit:
    is_3d = {name: examples.columns(lambda x, _: x["atoms"][:, 0, 0] > 0) for name, examples in training.splits.items()}
    design = _choose(training, geometry, is_3d)
    used = {name: mask if design.uses_geometry else np.ones_like(mask) for name, mask in is_3d.items()}
    splits = {name: training.examples(name).select(mask) for name, mask in used.items()}
    learning = splits["all" if training.cross_validated else "train"]
    census = domain.take_census(learning, design.uses_geometry)
    if training.cross_validated:
        fold = _folds(learning)
        members = _train_by_folds(training, design, learning, fold)
    else:
        members = _train_on_splits(training, design, learning, splits["eval"], census)

    share, value = _blend(members)
    errors = domain.ErrorModel(members.signs, value - members.label)
    bounds = domain.Bounds(learning, design.uses_geometry)
    ensemble = Ensemble(members.networks, design.uses_geometry, members.kernel, share, census, bounds, errors)
    count, readout = len(members.networks), "pooled over the molecule" if design.pooled else "summed over atoms"
    blend = f", blended with {share:.0%} of a kernel model on descriptors" if share else ""
    training.note(f"It is {count} message-passing network{'s' * (count > 1)}, {readout}{blend}.")
    out_of_fold = None
    if training.cross_validated:
        spread, familiar = (part.numpy() for part in errors(tf.constant(members.signs)))
        out_of_fold = OutOfFold(np.flatnonzero(used["all"]), fold, Estimate(value, spread, familiar))
    return Fit(ensemble, {"serving_default": GEOMETRY_INPUTS if design.uses_geometry else GRAPH_INPUTS}, out_of_fold)
