"""Freeing the space that old versions, data sets and unfinished attempts take. Predictions are never removed."""

from molbeam import registry, runs
from molbeam.catalog import Catalog
from molbeam.errors import UserError
from molbeam.manifests import DatasetManifest, Manifest, ModelManifest, PredictionsManifest, RawManifest, RunRecord


def _kept_models(catalog: Catalog, newest: int) -> list[ModelManifest]:
    """The newest versions, the live one, and the one that a rollback would return to."""
    models, state = registry.models(catalog), registry.live(catalog)
    serving = {state.version, *state.history[-1:]} if state else set()
    return [model for place, model in enumerate(models) if model.version in serving or len(models) - place <= newest]


def unneeded(catalog: Catalog, keep_versions: int) -> dict[str, int]:
    """The size of each file that nothing kept needs."""
    if busy := runs.in_progress(catalog):
        raise UserError(f"Run {busy[0]} is in progress. Prune when it has ended, or three minutes after it was killed.")
    stored = catalog.sizes("")
    models = _kept_models(catalog, keep_versions)

    def newest(phase: str) -> set[str]:
        record = catalog.read(f"newest/{phase}.json", RunRecord)
        return {record.output} if record and record.output else set()

    dataset_keys = {model.dataset for model in models} | newest("preprocess")
    datasets = [dataset for key in dataset_keys if (dataset := catalog.manifest(DatasetManifest, key))]
    raw_keys = {model.raw for model in models} | {dataset.raw for dataset in datasets} | newest("extract")
    kept: list[Manifest | None] = [*models, *datasets, *(catalog.manifest(RawManifest, key) for key in raw_keys)]
    kept += [catalog.manifest(PredictionsManifest, key) for key in catalog.children("predictions")]
    needed = {file.key for manifest in kept if manifest for file in manifest.files.values()}
    folders = {manifest.folder for manifest in kept if manifest}

    def is_unneeded(key: str) -> bool:
        kind, *below = key.split("/")
        if key in needed or kind not in ("raw", "datasets", "models", "predictions", "checkpoints"):
            return False
        folder = f"{kind}/{below[0]}"
        if kind == "predictions" and folder not in folders:  # an unreadable manifest is no reason to lose results
            return f"{folder}/manifest.json" not in stored
        is_own_document = len(below) == 2 and folder in folders
        return not (is_own_document or below[-1] == "claim.json" or below[0] == "receipts")

    return {key: size for key, size in stored.items() if is_unneeded(key)}


def remove(catalog: Catalog, keys: list[str]) -> None:
    # Manifests go first, so that an interrupted prune leaves nothing that looks finished and is not.
    for key in sorted(keys, key=lambda key: not key.endswith("/manifest.json")):
        catalog.store.delete(catalog.key(key))
