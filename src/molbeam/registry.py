"""Model versions, and which one is live."""

import secrets
from collections.abc import Callable
from pathlib import Path

from molbeam.catalog import Catalog
from molbeam.errors import UserError
from molbeam.manifests import Document, Live, ModelManifest, Verdict

SAVED_MODEL_PREFIXES = ("saved_model.pb", "fingerprint.pb", "variables/", "assets/", "assets.extra/")


class Claim(Document):
    """Reserves a version number. It outlives a pruned model, because servers know versions by number alone."""

    attempt: str


def _claimed(catalog: Catalog) -> list[int]:
    return sorted(int(name) for name in catalog.children("models") if name.isdecimal())


def claim_version(catalog: Catalog) -> int:
    version = max(_claimed(catalog), default=0) + 1
    while not catalog.create(f"models/{version}/claim.json", Claim(attempt=secrets.token_hex(8))):
        version += 1
    return version


def models(catalog: Catalog) -> list[ModelManifest]:
    """The finished versions, oldest first."""
    return [model for version in _claimed(catalog) if (model := catalog.manifest(ModelManifest, str(version)))]


def model(catalog: Catalog, version: int | None) -> ModelManifest:
    """By default the newest."""
    if version is None:
        if finished := models(catalog):
            return finished[-1]
        raise UserError(f"`{catalog.name}` has no model in {catalog.store.address}. Train one with `molbeam run`.")
    if found := catalog.manifest(ModelManifest, str(version)):
        return found
    raise UserError(f"`{catalog.name}` has no version {version}. `molbeam status` lists its versions.")


def download_saved_model(catalog: Catalog, manifest: ModelManifest, folder: Path) -> None:
    for prefix in SAVED_MODEL_PREFIXES:
        catalog.download(manifest, prefix, folder)


def verdict(catalog: Catalog, version: int) -> Verdict | None:
    return catalog.read(f"models/{version}/verdict.json", Verdict)


def _decode_live(catalog: Catalog, data: bytes | None) -> Live | None:
    address = catalog.address_of("live.json")
    state = None if data is None else Live.decode(data, address)
    if data is not None and state is None:
        raise UserError(f"{address} is damaged. Delete it, then `molbeam promote --version N` the one to serve.")
    return state


def live(catalog: Catalog) -> Live | None:
    return _decode_live(catalog, catalog.store.read(catalog.key("live.json")))


def live_model(catalog: Catalog) -> ModelManifest:
    if state := live(catalog):
        return catalog.require(ModelManifest, str(state.version))
    raise UserError(
        f"`{catalog.name}` has no live model in {catalog.store.address}. Train one with `molbeam run`, "
        "check --store and --name, or see why none went live with `molbeam status`."
    )


def update_live(catalog: Catalog, decide: Callable[[Live | None], Live | None]) -> Live | None:
    """Applies `decide`, again if another process changed `live.json` meanwhile. A None from it changes nothing."""
    key = catalog.key("live.json")
    while True:
        before = catalog.store.read(key)
        after = decide(_decode_live(catalog, before))
        if after is None or catalog.store.swap(key, before, after.encode()):
            return after


def succeeding(current: Live | None, version: int, reason: str) -> Live:
    history = [*current.history, current.version] if current else []
    return Live(version=version, reason=reason, history=[earlier for earlier in history if earlier != version])


def promote(catalog: Catalog, version: int | None) -> Live:
    """Makes a version live, by default the newest, whatever its verdict. This ends a hold."""
    chosen = model(catalog, version)
    if not catalog.is_intact(chosen):
        raise UserError(f"Version {chosen.version} of `{catalog.name}` is damaged. Train it again with `molbeam run`.")
    state = update_live(catalog, lambda current: succeeding(current, chosen.version, "promoted by hand"))
    assert state is not None
    return state


def rollback(catalog: Catalog) -> Live:
    """Returns to the version that was live before, and holds there until the next `promote`."""

    def step_back(current: Live | None) -> Live:
        history = list(current.history) if current else []
        while current and history:
            earlier = catalog.manifest(ModelManifest, str(history.pop()))
            if earlier and catalog.is_intact(earlier) and (not earlier.synthetic or live_model(catalog).synthetic):
                reason = f"rolled back from version {current.version}"
                return Live(version=earlier.version, reason=reason, held=True, history=history)
        raise UserError(f"`{catalog.name}` has no earlier live version to return to. `molbeam promote` takes any.")

    state = update_live(catalog, step_back)
    assert state is not None
    return state


def check_meaning(catalog: Catalog, recipe: str, label: str, synthetic: bool) -> None:
    """Refuses to change what a name predicts. Models of the bundled samples bind nothing, and the gate stops them."""
    state = live(catalog)
    current = catalog.manifest(ModelManifest, str(state.version)) if state else None
    if not current or current.synthetic or (current.recipe, current.label.casefold()) == (recipe, label.casefold()):
        return
    raise UserError(
        f"`{catalog.name}` predicts {current.label} with the {current.recipe} recipe, and its callers rely on that. "
        f"To learn {label} with {recipe}{' from the synthetic sample' if synthetic else ''}, choose another --name."
    )
