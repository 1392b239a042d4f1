"""The commands that call a service. Each imports its own, so that none pays for another's libraries."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from molbeam import registry
from molbeam.catalog import Catalog
from molbeam.commands import REFUSED, Summary
from molbeam.console import log
from molbeam.errors import DamagedOutputError
from molbeam.manifests import PHASES
from molbeam.recipes import Recipe
from molbeam.runs import new_run_id
from molbeam.sources import local_files
from molbeam.store import open_store


@contextmanager
def _embedded_server(recipe: Recipe) -> Iterator[str]:
    from molbeam_serving.embedded.server import serving

    with serving(open_store(recipe.settings.store), recipe.model_name) as addresses:
        yield addresses.grpc


def extract(recipe: Recipe) -> Summary:
    """Fetch the sources into the store; with no --source, the recipe's synthetic sample."""
    from molbeam_extractor import phase

    return phase.extract(recipe)


def preprocess(recipe: Recipe) -> Summary:
    """Read the raw files, fit the transform, and write TFRecords."""
    from molbeam_preprocessor import phase

    return phase.preprocess(recipe)


def train(recipe: Recipe) -> Summary:
    """Train a new version, and make it live if it passes the gate."""
    from molbeam_trainer import phase

    return phase.train(recipe)


def predict(recipe: Recipe) -> Summary:
    """Score files with the live version; with no --input, the run's own sources."""
    from molbeam_predictor import phase

    return phase.predict(recipe, partial(_embedded_server, recipe))


def evaluate(recipe: Recipe) -> Summary:
    """Scores and interval coverage of the live version on labelled files."""
    from molbeam_predictor import evaluation

    return evaluation.evaluate(recipe, partial(_embedded_server, recipe))


def _run_once(recipe: Recipe) -> dict[str, Summary]:
    summaries: dict[str, Summary] = {}
    for name, phase in zip(PHASES, (extract, preprocess, train, predict), strict=True):
        if name == "predict" and registry.live(Catalog.open(recipe.settings.store, recipe.model_name)) is None:
            break
        summaries[name] = phase(recipe)
    return summaries


def run(recipe: Recipe) -> Summary:
    """All four phases; with no --source, on the recipe's synthetic sample."""
    from molbeam_predictor import output

    on_disk = (source for source in recipe.settings.source if "://" not in source)
    output.check(
        recipe, [file for source in on_disk for file in local_files(source, recipe.suffixes, recipe.settings.store)]
    )
    recipe = recipe.with_settings({"run_id": recipe.settings.run_id or new_run_id(), "input": [], "watch": False})
    for _ in PHASES[:-1]:  # each stored output can turn out damaged once
        try:
            summaries = _run_once(recipe)
            break
        except DamagedOutputError as error:
            log.info("run: %s Doing so.", error)
    else:
        summaries = _run_once(recipe)
    trained = summaries["train"].data
    is_refused = not (trained["verdict"]["promoted"] or trained["live"])
    text = "\n".join(summary.text for summary in summaries.values())
    return Summary(text, {name: summary.data for name, summary in summaries.items()}, REFUSED if is_refused else 0)


def tune(recipe: Recipe, trials: int, output: Path) -> Summary:
    """Search the recipe's training settings, and write the best as a --config file."""
    settings = recipe.settings
    if settings.source or not Catalog.open(settings.store, recipe.model_name).sizes("newest"):
        recipe = recipe.with_settings({"run_id": settings.run_id or new_run_id()})
        for phase in (extract, preprocess):
            log.info("%s", phase(recipe).text)
    from molbeam_trainer import tuning

    return tuning.tune(recipe, trials, output)


def serve(recipe: Recipe, host: str, port: int, rest_port: int) -> None:
    """Serve the store's live versions with the embedded server, over TF Serving's gRPC and REST APIs."""
    store = open_store(recipe.settings.store)
    store.check()
    names = [name for name in store.children("") if registry.live(Catalog(store, name))]
    from molbeam_serving.embedded.server import serving

    with serving(store, recipe.settings.name, host, port, rest_port) as addresses:
        log.info("serve: gRPC on %s, REST on %s", addresses.grpc, addresses.rest)
        log.info(
            "serve: %s",
            f"models: {recipe.settings.name or ', '.join(names)}" if names else f"no live model in {store.address} yet",
        )
        threading.Event().wait()
