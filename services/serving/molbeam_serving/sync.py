"""Mirrors each name's live version from the store into the folder that TF Serving reads, since it cannot read S3."""

import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import requests

from molbeam import registry
from molbeam.catalog import Catalog
from molbeam.console import log
from molbeam.errors import UserError
from molbeam.files import atomic, hidden_sibling
from molbeam.manifests import Live, ModelManifest
from molbeam.settings import NAME_PATTERN
from molbeam.store import Store

CONFIG_FILE = "models.config"
POLL_SECONDS = 1.0
_ORIGIN_FILE = "molbeam-created"

# Given a name and a version: True once the server has it, False if it failed to load, None until either.
Availability = Callable[[str, int], bool | None]


def rest_availability(url: str) -> Availability:
    session = requests.Session()
    session.trust_env = False  # the server is next door, never behind a proxy

    def ask(name: str, version: int) -> bool | None:
        try:
            status = session.get(f"{url}/v1/models/{name}/versions/{version}", timeout=3).json()[
                "model_version_status"
            ][0]
        except (requests.RequestException, LookupError):
            return None
        failed = status["state"] == "END" and status["status"]["error_code"] != "OK"
        return True if status["state"] == "AVAILABLE" else False if failed else None

    return ask


def _versions(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def _remove(folder: Path) -> None:
    with hidden_sibling(folder) as doomed:  # the server must never see half a version
        folder.rename(doomed)


class Mirror:
    """With `only`, it mirrors that one name. The store is only ever read."""

    def __init__(self, store: Store, folder: Path, availability: Availability, only: str | None = None) -> None:
        self._store, self._folder, self._availability, self._only = store, folder.resolve(), availability, only
        self._unloadable: set[tuple[str, int]] = set()
        self._mirrored: dict[str, Live] = {}
        self._replacing: set[Path] = set()
        self._problems: dict[str, str] = {}
        for leftover in self._folder.glob("*/.*.partial"):
            shutil.rmtree(leftover, ignore_errors=True)
        self._write_config()

    def run_forever(self) -> None:
        while True:
            self.step()
            time.sleep(POLL_SECONDS)

    def step(self) -> None:
        """A store that is down or damaged leaves what is being served alone."""
        self._guarded("the store", self._mirror_all)

    def _mirror_all(self) -> None:
        for name in [self._only] if self._only else self._store.children(""):
            if re.match(NAME_PATTERN, name) and not name.endswith(".config"):
                self._guarded(name, lambda name=name: self.mirror(name))  # type: ignore[misc]

    def _guarded(self, subject: str, action: Callable[[], None]) -> None:
        try:
            action()
            self._problems.pop(subject, None)
        except (UserError, OSError) as error:
            if self._problems.get(subject) != str(error):
                log.info("sync: %s: %s", subject, error)
            self._problems[subject] = str(error)

    def mirror(self, name: str) -> None:
        catalog, base = Catalog(self._store, name), self._folder / name
        state = registry.live(catalog)
        if state is None or (name, state.version) in self._unloadable:
            return
        wanted = base / str(state.version)
        if self._mirrored.get(name) != state or not wanted.exists():
            if not self._copy(catalog, catalog.require(ModelManifest, wanted.name), wanted):
                return
            self._mirrored[name] = state
        others = [version for version in _versions(base) if version != state.version]
        # The server loads the highest number, so a rollback takes effect only when the higher ones go.
        if higher := [version for version in others if version > state.version]:
            for version in higher:
                _remove(base / str(version))
        elif others and (available := self._availability(name, state.version)) is not None:
            # A broken newest version would stop the server at its next start.
            for version in others if available else [state.version]:
                _remove(base / str(version))
            if not available:
                self._unloadable.add((name, state.version))
                log.info("sync: the server could not load %s version %d, and keeps %d", name, state.version, others[-1])

    def _copy(self, catalog: Catalog, model: ModelManifest, folder: Path) -> bool:
        """False while the server still holds another model under this number, from a store that was since erased."""
        if folder.exists():
            if (folder / _ORIGIN_FILE).read_text() == model.created.isoformat():
                return True
            _remove(folder)
            self._replacing.add(folder)
        # The server knows a version by its number alone, so it must drop the old one before the new one appears.
        if folder in self._replacing and self._availability(catalog.name, model.version):
            return False
        with hidden_sibling(folder) as draft:
            registry.download_saved_model(catalog, model, draft)
            (draft / _ORIGIN_FILE).write_text(model.created.isoformat())
            draft.rename(folder)
        self._replacing.discard(folder)
        self._write_config()
        log.info("sync: %s version %d is ready for the server", catalog.name, model.version)
        return True

    def _write_config(self) -> None:
        """Lists only names that have a version, because one without blocks the server's later reloads."""
        bases = [base for base in sorted(self._folder.glob("*")) if _versions(base)]
        quoted = ((base.name, str(base).replace("\\", "\\\\").replace('"', '\\"')) for base in bases)
        entries = "".join(
            f'  config {{ name: "{name}" base_path: "{path}" model_platform: "tensorflow" }}\n' for name, path in quoted
        )
        with atomic(self._folder / CONFIG_FILE) as draft:
            draft.write_text(f"model_config_list {{\n{entries}}}\n" if bases else "# no model is live yet\n")
