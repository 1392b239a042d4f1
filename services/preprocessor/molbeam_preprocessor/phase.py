"""The preprocess phase: read, count, fit the transform, write."""

from pathlib import Path

from molbeam import registry, runs, sources
from molbeam.catalog import Attempt, Catalog
from molbeam.commands import Summary
from molbeam.console import log
from molbeam.files import temporary_folder
from molbeam.manifests import DatasetManifest, RawManifest, code_digest, digest
from molbeam.recipes import Need, Recipe
from molbeam.records import commonest


def _build(attempt: Attempt, recipe: Recipe, raw: RawManifest, content: str) -> DatasetManifest:
    # Beam and TensorFlow take seconds to import, which a skipped phase and unreadable input should not wait for.
    from molbeam.pipelines.runner import Runner
    from molbeam.pipelines.scratch import open_scratch
    from molbeam.pipelines.shards import read_shards
    from molbeam_preprocessor import accounting

    settings, catalog = recipe.settings, attempt.catalog
    runner, files = Runner(settings), sources.raw_files(catalog, raw)
    need = Need("train", frozenset(raw_input.name for raw_input in recipe.inputs))
    with open_scratch(settings.scratch) as scratch, temporary_folder() as folder:
        log.info("preprocess: reading %d file%s", len(files), "s" * (len(files) != 1))
        shards = read_shards(runner, scratch, recipe, files, need, accounting.summarise)
        counts = accounting.count(shards)
        accounting.check(recipe, files, shards, counts)

        from molbeam_preprocessor import analysis, writing

        log.info("preprocess: fitting the transform on %s records", f"{counts.splits['train']:,}")
        analysis.fit_transform(runner, scratch, recipe, shards)
        cross_validated = counts.kept < recipe.cross_validate_below
        written, layout = writing.write_dataset(runner, scratch, recipe, shards, attempt, cross_validated)
        analysis.copy_transform(scratch, folder)
        written |= catalog.upload_folder(attempt.prefix, folder)
    return DatasetManifest(
        key=attempt.key,
        digest=content,
        recipe=recipe.name,
        synthetic=raw.synthetic,
        settings=settings.within("file", "reading", "data"),
        files=written,
        raw=raw.key,
        sources=list(raw.files),
        label=recipe.label,
        counts=counts,
        cross_validated=cross_validated,
        features=layout,
        traits=sorted({trait for shard in shards for trait in shard.summary["traits"]}),
        notes=accounting.notes(recipe, shards, counts),
    )


def _describe(dataset: DatasetManifest) -> list[str]:
    counts = dataset.counts
    left_out = {"filtered": counts.filtered, "rejected": counts.rejected}
    lines = [
        f"read {counts.read:,}{' synthetic' * dataset.synthetic} records = {counts.kept:,} kept"
        + "".join(f" + {sum(reasons.values()):,} {name}" for name, reasons in left_out.items()),
        "every label is learned from, and scored by folds"
        if dataset.cross_validated
        else ", ".join(f"{number:,} {split}" for split, number in counts.splits.items()),
    ]
    lines += [f"{name}: {commonest(reasons)}" for name, reasons in left_out.items() if reasons]
    return lines + dataset.notes[:8]


def preprocess(recipe: Recipe) -> Summary:
    """Read the raw files, fit the transform, and write TFRecords."""
    recipe = recipe.with_settings({"keep": []})
    settings = recipe.settings
    catalog = Catalog.open(settings.store, recipe.model_name, settings.wait)
    with runs.recorded(catalog, settings, "preprocess") as run:
        raw = catalog.require(RawManifest, run.upstream())
        registry.check_meaning(catalog, recipe.name, recipe.label, raw.synthetic)
        if advice := recipe.advice():
            log.info("note: %s", advice)
        code = code_digest([*recipe.code_files("data"), *Path(__file__).parent.glob("*.py")])
        content = digest(raw.digest, recipe.name, settings.within("file", "reading", "data"), code)
        dataset = catalog.look_up(DatasetManifest, content, settings.force)
        skipped = not isinstance(dataset, Attempt)
        if isinstance(dataset, Attempt):
            dataset = dataset.commit(_build(dataset, recipe, raw, content))
        run.output = dataset.key
    counts = dataset.counts
    data = {
        "read": counts.read,
        "kept": counts.kept,
        "filtered": sum(counts.filtered.values()),
        "rejected": sum(counts.rejected.values()),
        "splits": counts.splits,
        "reasons": {"filtered": counts.filtered, "rejected": counts.rejected},
        "notes": dataset.notes,
    }
    return run.summary(dataset, skipped, _describe(dataset), data)
