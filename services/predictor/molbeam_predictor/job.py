"""A prediction job: some files, scored from first to last by one version of one model."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

from molbeam import registry, sources
from molbeam.catalog import Attempt, Catalog
from molbeam.console import log
from molbeam.errors import BadFileError, VersionWithdrawnError
from molbeam.files import sha256
from molbeam.manifests import ModelManifest, PredictionsManifest, code_digest, digest
from molbeam.recipes import Need, Recipe, recipe_of
from molbeam.runtime import allowed_cores
from molbeam.sources import InputFile

SERVER_WAIT_SECONDS = 20
RESTARTS = 5

# `own` scores the run's sources and adds `actual` and `split`; `evaluate` needs the labels; `new` needs neither.
Purpose = Literal["new", "own", "evaluate"]
# Gives the gRPC address of a server, and is called only if there is something to send.
Connect = Callable[[], AbstractContextManager[str]]


@dataclass(frozen=True)
class Job:
    catalog: Catalog
    recipe: Recipe
    model: ModelManifest
    purpose: Purpose


@dataclass(frozen=True)
class Result:
    job: Job
    files: Sequence[InputFile]
    manifest: PredictionsManifest
    skipped: bool

    def tables(self) -> Iterator[pa.Table]:
        for name in self.manifest.named("part-"):
            with self.job.catalog.verified(self.manifest.folder, self.manifest.files[name]) as path:
                yield pq.ParquetFile(path).read(use_threads=False)


def content_tag(file: InputFile) -> str:
    return file.tag if file.store else sha256(Path(file.location))


def _compute(
    job: Job, files: Sequence[InputFile], attempt: Attempt, content: str, connect: Connect
) -> PredictionsManifest:
    from molbeam.pipelines.runner import Runner
    from molbeam.pipelines.scratch import open_scratch
    from molbeam.pipelines.shards import read_shards

    catalog, model, settings = job.catalog, job.model, job.recipe.settings
    runner, required = Runner(settings), frozenset(model.signatures["serving_default"].inputs)
    with open_scratch(settings.scratch) as scratch:
        log.info(
            "predict: scoring %d file%s with %s version %d",
            len(files),
            "s" * (len(files) != 1),
            catalog.name,
            model.version,
        )
        shared = (
            files if runner.is_local else [sources.staged(file, catalog, f"{attempt.prefix}/inputs") for file in files]
        )
        need = Need("predict" if job.purpose == "new" else "score", model.inputs, required)
        shards = read_shards(runner, scratch, job.recipe, shared, need)
        if not runner.is_local:
            catalog.delete_below(f"{attempt.prefix}/inputs")
        if not any(shard.summary["records"] for shard in shards):
            raise BadFileError(f"There is no record in {', '.join(file.name for file in files[:3])}.")

        from molbeam_predictor.client import ModelClient
        from molbeam_predictor.scoring import score_shards

        with connect() as address:
            patience = max(settings.wait, SERVER_WAIT_SECONDS)
            ModelClient(address, catalog.name, model.version).wait_until_served(
                patience, lambda: registry.live_model(catalog).version == model.version
            )
            parts = score_shards(runner, scratch, job, shards, address, attempt)
    return PredictionsManifest(
        key=attempt.key,
        digest=content,
        recipe=job.recipe.name,
        synthetic=model.synthetic,
        settings=settings.within("file", "reading") | {"keep": settings.keep},
        files={part["name"]: part["file"] for part in parts},
        model_version=model.version,
        inputs=[file.name for file in files],
        records=sum(shard.summary["records"] for shard in shards),
        errors=sum((Counter(part["errors"]) for part in parts), Counter()),
        out_of_domain=sum(part["out_of_domain"] for part in parts),
        signatures=sum((Counter(part["signatures"]) for part in parts), Counter()),
    )


def run_job(
    catalog: Catalog,
    recipe: Recipe,
    find_files: Callable[[Recipe, ModelManifest], Sequence[InputFile]],
    purpose: Purpose,
    connect: Connect,
) -> Result:
    """Starts again if the server withdraws the version, so that no output mixes two."""
    restarts = 0
    while True:
        model = registry.live_model(catalog)
        job = Job(catalog, recipe_of(model, recipe), model, purpose)
        files, settings = find_files(job.recipe, model), job.recipe.settings
        code = code_digest([*job.recipe.code_files("data"), *Path(__file__).parent.glob("*.py")])
        with ThreadPoolExecutor(allowed_cores()) as pool:
            inputs = list(pool.map(lambda file: (file.name, content_tag(file)), files))
        content = digest(
            model.version, model.digest, inputs, purpose, settings.within("file", "reading"), settings.keep, code
        )
        found = catalog.look_up(PredictionsManifest, content, settings.force)
        if not isinstance(found, Attempt):
            return Result(job, files, found, skipped=True)
        try:
            return Result(job, files, found.commit(_compute(job, files, found, content, connect)), skipped=False)
        except VersionWithdrawnError as error:
            catalog.delete_below(found.prefix)
            if (restarts := restarts + 1) > RESTARTS:
                raise
            log.info("predict: %s Starting again.", error)
