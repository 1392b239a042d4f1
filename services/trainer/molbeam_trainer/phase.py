"""The train phase: build a version, pass it through the gate, and write its report."""

from pathlib import Path

from molbeam import registry, runs
from molbeam.catalog import Catalog
from molbeam.commands import Summary
from molbeam.errors import UserError
from molbeam.files import temporary_folder
from molbeam.manifests import DatasetManifest, ModelManifest, Verdict, code_digest, digest
from molbeam.recipes import Recipe
from molbeam.scores import describe_model
from molbeam.settings import flag


def recipe_for(recipe: Recipe, dataset: DatasetManifest) -> Recipe:
    """The recipe with the data set's settings. Those were fixed by preprocessing, so a flag may only repeat them."""
    if dataset.recipe != recipe.name:
        raise UserError(f"This data set was made with the {dataset.recipe} recipe. Name that one, not {recipe.name}.")
    made_with = dataset.settings | {"label": dataset.label}
    for name, value in recipe.settings.within("reading", "data").items():
        if recipe.settings.given(name) and value != made_with.get(name, value):
            raise UserError(
                f"The data set was made with {flag(name)} {made_with[name]}. "
                f"Run `molbeam preprocess` with {value} first."
            )
    return recipe.with_settings(dataset.settings)


def _build(catalog: Catalog, recipe: Recipe, dataset: DatasetManifest, content: str) -> ModelManifest:
    from molbeam_trainer.building import build
    from molbeam_trainer.checkpoints import StoredCheckpoints

    checkpoints = StoredCheckpoints(catalog, content)
    with temporary_folder() as folder:
        described = build(catalog, recipe, dataset, checkpoints, folder)
        version = registry.claim_version(catalog)  # which makes the version's folder this attempt's own
        model = ModelManifest(
            key=str(version),
            digest=content,
            recipe=recipe.name,
            synthetic=dataset.synthetic,
            settings=dataset.settings | recipe.settings.within("model"),
            files=catalog.upload_folder(f"models/{version}", folder),
            dataset=dataset.key,
            raw=dataset.raw,
            label=dataset.label,
            traits=dataset.traits,
            **described,
        )
    catalog.create(f"{model.folder}/manifest.json", model)
    checkpoints.discard()
    return model


def _review(catalog: Catalog, recipe: Recipe, dataset: DatasetManifest, model: ModelManifest) -> Verdict:
    """Does whatever a killed trainer left undone."""
    verdict = registry.verdict(catalog, model.version)
    if verdict is None:
        from molbeam_trainer import gate

        verdict = gate.decide(catalog, recipe, model)
    page = catalog.key(f"{model.folder}/report.html")
    if catalog.store.size(page) is None:
        from molbeam_trainer.report.page import render

        catalog.store.create(page, render(catalog, recipe, dataset, model, verdict).encode())
    return verdict


def train(recipe: Recipe) -> Summary:
    """Train a new version, and make it live if it passes the gate."""
    settings = recipe.settings
    catalog = Catalog.open(settings.store, recipe.model_name, settings.wait)
    with runs.recorded(catalog, settings, "train") as run:
        dataset = catalog.require(DatasetManifest, run.upstream())
        recipe = recipe_for(recipe, dataset)
        registry.check_meaning(catalog, recipe.name, dataset.label, dataset.synthetic)
        code = code_digest([*recipe.code_files("model"), *Path(__file__).parent.glob("*.py")])
        content = digest(dataset.digest, settings.within("model"), code)
        same = [model for model in registry.models(catalog) if model.digest == content and not settings.force]
        finished = same[-1] if same and catalog.is_intact(same[-1]) else None
        model = finished or _build(catalog, recipe, dataset, content)
        verdict = _review(catalog, recipe, dataset, model)
        run.output = model.key
    state = registry.live(catalog)
    is_live = state is not None and state.version == model.version
    outcome = f"{'promoted' if verdict.promoted else 'refused'}: {verdict.reason}"
    if is_live != verdict.promoted or not is_live:
        outcome += f". Live now: {f'version {state.version}' if state else 'none'}"
    data = model.model_dump(
        mode="json", include={"label", "scored_on", "signatures", "baselines", "notes", "synthetic"}
    )
    data |= {
        "version": model.version,
        "scores": model.scores.model_dump(),
        "verdict": verdict.model_dump(),
        "live": is_live,
    }
    return run.summary(model, finished is not None, [*describe_model(catalog.name, model), *model.notes, outcome], data)
