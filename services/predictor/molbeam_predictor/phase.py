"""The predict phase."""

import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from molbeam import runs, sources
from molbeam.catalog import Catalog
from molbeam.commands import Summary
from molbeam.errors import UserError
from molbeam.manifests import ModelManifest, RawManifest
from molbeam.recipes import Recipe
from molbeam.records import commonest
from molbeam.scores import describe_model
from molbeam.sources import InputFile
from molbeam_predictor import output
from molbeam_predictor.job import Connect, Result, run_job


def connection(recipe: Recipe, embedded: Connect | None) -> Connect:
    if server := recipe.settings.server:
        return lambda: nullcontext(server)
    if embedded is None:
        raise UserError("Name the model server's gRPC address with --server or MOLBEAM_SERVER.")
    return embedded


def describe(result: Result) -> tuple[list[str], dict[str, Any]]:
    manifest, name = result.manifest, result.job.catalog.name
    errors = sum(manifest.errors.values())
    answered = manifest.records - errors
    share = manifest.out_of_domain / answered if answered else 0.0
    lines = [
        f"{manifest.records:,} records, scored by {name} version {manifest.model_version}"
        + ", a model of the synthetic sample" * manifest.synthetic,
        f"{answered:,} predictions, {manifest.out_of_domain:,} ({share:.1%}) of them out of domain",
    ]
    lines += [
        f"{count:,} through the {kind} signature"
        for kind, count in manifest.signatures.items()
        if kind != "serving_default"
    ]
    lines += [f"{errors:,} with an error: {commonest(manifest.errors)}"] if errors else []
    data = manifest.model_dump(include={"records", "errors", "out_of_domain", "signatures", "model_version"})
    return lines, data | {"model": name, "out_of_domain_share": share}


def _invitation(result: Result) -> str:
    """The last words of a containerised run, whose other phases' logs have scrolled away."""
    catalog, model = result.job.catalog, result.job.model
    with catalog.verified(model.folder, model.files["example.json"]) as path:
        body = shlex.quote(path.read_text())
    url = f"{result.job.recipe.settings.rest_url}/v1/models/{catalog.name}:predict"
    return "\n  ".join(describe_model(catalog.name, model)) + f"\nTry it:\n  curl -s {url} -d {body}"


def _sources_of(catalog: Catalog, model: ModelManifest) -> RawManifest:
    """The raw output that the model names, or the one that has since replaced it with the same content."""
    newest = catalog.look_up(RawManifest, model.raw.partition("-")[0], force=False)
    return newest if isinstance(newest, RawManifest) else catalog.require(RawManifest, model.raw)


def predict(recipe: Recipe, embedded: Connect | None = None) -> Summary:
    """Score files with the live version; with no --input, the run's own sources."""
    settings, connect = recipe.settings, connection(recipe, embedded)
    catalog = Catalog.open(settings.store, recipe.model_name, settings.wait)
    if settings.watch:
        from molbeam_predictor.watch import watch

        watch(catalog, recipe, connect)
    with runs.recorded(catalog, settings, "predict") as run:
        trained = None
        if not settings.input:
            trained = catalog.require(ModelManifest, run.upstream())
            recipe = recipe.with_settings(
                {name: trained.settings[name] for name in settings.names_in("file") if not settings.given(name)}
            )

        def find_files(reader: Recipe, _: ModelManifest) -> Sequence[InputFile]:
            if trained:
                files = sources.raw_files(catalog, _sources_of(catalog, trained))
            else:
                files = sources.input_files(settings.input, reader.suffixes, settings.store)
            output.check(reader, files)
            return files

        result = run_job(catalog, recipe, find_files, "own" if trained else "new", connect)
        if settings.output:
            output.write(result, Path(settings.output).expanduser())
        run.output = result.manifest.key
    lines, data = describe(result)
    lines += [f"wrote {settings.output}"] if settings.output else []
    summary = run.summary(result.manifest, result.skipped, lines, data | {"output": settings.output})
    return Summary(f"{summary.text}\n{_invitation(result)}", summary.data) if settings.rest_url and trained else summary
