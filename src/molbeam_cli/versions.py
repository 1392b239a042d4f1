"""The commands that look at a store's versions, or choose among them."""

from pathlib import Path
from typing import Any

from molbeam import pruning, registry, runs
from molbeam.catalog import Catalog
from molbeam.commands import Summary
from molbeam.errors import UserError
from molbeam.files import atomic
from molbeam.manifests import PHASES, Live, Phase, RunRecord, Watched
from molbeam.recipes import Recipe
from molbeam.store import open_store

_RUNS_SHOWN = 3


def _catalog(recipe: Recipe) -> Catalog:
    return Catalog.open(recipe.settings.store, recipe.model_name)


def _recent_runs(catalog: Catalog) -> dict[str, dict[Phase, RunRecord]]:
    found = {
        run: {phase: record for phase in PHASES if (record := catalog.read(f"runs/{run}/{phase}.json", RunRecord))}
        for run in catalog.children("runs")
    }
    by_time = sorted(
        (max(record.heartbeat for record in phases.values()), run) for run, phases in found.items() if phases
    )
    return {run: found[run] for _, run in by_time[-_RUNS_SHOWN:]}


def _status(catalog: Catalog) -> tuple[list[str], dict[str, Any]]:
    state, versions = registry.live(catalog), []
    serving = (
        f"version {state.version} is live{', held until the next promote' * state.held}" if state else "no live version"
    )
    lines = [f"{catalog.name}: {serving}"]
    for model in registry.models(catalog):
        verdict, scores = registry.verdict(catalog, model.version), model.scores
        is_live = state is not None and state.version == model.version
        lines += [
            f"{'*' if is_live else ' '} {model.version:>3}  {model.created:%Y-%m-%d %H:%M}  {model.label}"
            f"{' (synthetic)' * model.synthetic}  MAE {scores.mae.value or float('nan'):#.4g}  "
            f"RMSE {scores.rmse.value or float('nan'):#.4g}  n = {scores.n:,}",
            f"       {'promoted' if verdict.promoted else 'refused'}: {verdict.reason}"
            if verdict
            else "       no verdict yet",
        ]
        about = model.model_dump(mode="json", include={"created", "label", "recipe", "synthetic"})
        versions.append(
            {
                "version": model.version,
                "live": is_live,
                "scores": scores.model_dump(),
                "verdict": verdict and verdict.model_dump(),
                **about,
            }
        )
    recent = _recent_runs(catalog)
    for run, phases in recent.items():
        states = (
            f"{phase} {runs.state_of(record)}{f' ({record.reason})' if record.reason else ''}"
            for phase, record in phases.items()
        )
        lines.append(f"  run {run}: {', '.join(states)}")
    watched = (catalog.read(key, Watched) for key in catalog.sizes("watched") if key.endswith(".json"))
    set_aside = {entry.source: entry.reason for entry in watched if entry and entry.reason}
    lines += [f"  set aside: {reason}" for reason in set_aside.values()]
    return lines, {
        "live": state and state.model_dump(mode="json"),
        "versions": versions,
        "runs": {
            run: {phase: record.model_dump(mode="json") for phase, record in phases.items()}
            for run, phases in recent.items()
        },
        "set_aside": set_aside,
    }


def status(recipe: Recipe) -> Summary:
    """List versions, verdicts and recent runs: of every name, unless a recipe or --name picks one."""
    settings, store = recipe.settings, open_store(recipe.settings.store)
    store.check()
    names = [recipe.model_name] if settings.name or settings.given("recipe") else store.children("")
    found = {name: _status(Catalog.open(settings.store, name)) for name in names if store.children(f"{name}/runs")}
    text = "\n\n".join("\n".join(lines) for lines, _ in found.values())
    nothing = (
        f"Nothing {f'named {names[0]} ' if len(names) == 1 else ''}is in {store.address} yet. Start with `molbeam run`."
    )
    return Summary(text or nothing, {name: data for name, (_, data) in found.items()})


def report(recipe: Recipe, output: Path, version: int | None) -> Summary:
    """Fetch a version's report, a single HTML page."""
    catalog = _catalog(recipe)
    model = registry.model(catalog, version)
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The report is a web page, so --output must end in .html; `{output}` does not.")
    page = catalog.store.read(catalog.key(f"{model.folder}/report.html"))
    if page is None:
        raise UserError(
            f"Version {model.version} has no report, because its training was cut short. Run `molbeam train` again."
        )
    with atomic(output) as draft:
        draft.write_bytes(page)
    return Summary(
        f"wrote {output}: {catalog.name} version {model.version}", {"output": str(output), "version": model.version}
    )


def _changed(catalog: Catalog, state: Live) -> Summary:
    held = " No new version goes live until the next `molbeam promote`." * state.held
    return Summary(
        f"{catalog.name} version {state.version} is live: {state.reason}.{held}", state.model_dump(mode="json")
    )


def promote(recipe: Recipe, version: int | None) -> Summary:
    """Make a version live whatever its verdict, and end a rollback's hold."""
    catalog = _catalog(recipe)
    return _changed(catalog, registry.promote(catalog, version))


def rollback(recipe: Recipe) -> Summary:
    """Return to the version that was live before, and hold there until the next promote."""
    catalog = _catalog(recipe)
    return _changed(catalog, registry.rollback(catalog))


def prune(recipe: Recipe, keep_versions: int, dry_run: bool) -> Summary:
    """Delete old versions, and the data sets and raw files that no kept version needs. Predictions stay."""
    catalog = _catalog(recipe)
    files = pruning.unneeded(catalog, max(keep_versions, 1))
    outputs = sorted(key.removesuffix("/manifest.json") for key in files if key.endswith("/manifest.json"))
    if not dry_run:
        pruning.remove(catalog, list(files))
    first = f"{'would free' if dry_run else 'freed'} {sum(files.values()) / 1e6:,.1f} MB in {len(files):,} files"
    return Summary(
        "\n  ".join([first, *outputs]), {"bytes": sum(files.values()), "files": len(files), "outputs": outputs}
    )
