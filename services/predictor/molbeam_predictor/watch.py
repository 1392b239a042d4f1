"""Scoring files as they arrive, each once. A ledger in the store says what became of each."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NoReturn

from molbeam import registry, sources
from molbeam.catalog import Catalog
from molbeam.console import log
from molbeam.errors import BadFileError, UnavailableError, UserError
from molbeam.files import atomic
from molbeam.formats.documents import documents, verify
from molbeam.formats.sdf.cutting import SUFFIXES as SDF_SUFFIXES
from molbeam.manifests import Watched, digest
from molbeam.recipes import Recipe, recipe_of
from molbeam.records import commonest
from molbeam.sources import InputFile
from molbeam_predictor import output
from molbeam_predictor.job import Connect, content_tag, run_job
from molbeam_predictor.phase import describe

POLL_SECONDS = 1.0
QUIET_SECONDS = 3.0
# A file that looks unfinished may be one whose writer has paused, or simply one that lacks its last line end.
UNFINISHED_QUIET_SECONDS = 300.0


def _is_open_for_writing(path: Path) -> bool:
    """Linux grants a read lease only on a file that nobody is writing. Elsewhere, time and content must tell."""
    with path.open("rb") as file, suppress(AttributeError, PermissionError):
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, 23)  # SIGURG, which is ignored; the default would end this process
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def _looks_whole(file: InputFile, recipe: Recipe) -> bool:
    path = Path(file.location)
    try:
        verify(file.name, path, recipe.suffixes)
        document = next(documents(file.name, path, recipe.suffixes))
    except BadFileError as error:
        return not any(sign in str(error) for sign in ("cut short", "is empty"))
    if not file.name.lower().endswith(tuple(recipe.suffixes)) or document.suffix == ".parquet":
        return True  # an archive has checked its own end
    with path.open("rb") as stream:
        stream.seek(max(0, file.size - 256))
        tail = stream.read().replace(b"\0", b"")
    return (
        tail.rstrip().endswith((b"$$$$", b"M  END"))
        if document.suffix in SDF_SUFFIXES
        else tail.endswith((b"\n", b"\r"))
    )


class Watcher:
    def __init__(self, catalog: Catalog, recipe: Recipe, connect: Connect) -> None:
        self._catalog, self._recipe, self._connect = catalog, recipe, connect
        self._since: dict[tuple[str, int, str], float] = {}  # when each file was first seen as it is now
        self._done: set[tuple[str, int, str]] = set()
        self._unfinished: set[tuple[str, int, str]] = set()

    def _arrivals(self, reader: Recipe) -> Iterator[tuple[InputFile, str]]:
        """Each file, with its name below the place being watched."""
        for place in reader.settings.input:
            for file in sources.find(place, reader.suffixes, reader.settings.store):
                below = file.name.removeprefix(place if file.store else str(Path(place).expanduser())).lstrip("/")
                is_inside = below and below != file.name.lstrip("/") and ".." not in below.split("/")
                yield file, below if is_inside else Path(file.name).name

    def _is_ready(self, file: InputFile, reader: Recipe) -> bool:
        if file.store:
            return True  # an object appears whole or not at all
        state = (file.name, file.size, file.tag)
        since = self._since.setdefault(state, time.monotonic())
        quiet = time.monotonic() - since
        if quiet < QUIET_SECONDS or _is_open_for_writing(Path(file.location)):
            return False
        if state not in self._unfinished and not _looks_whole(file, reader):
            self._unfinished.add(state)
            log.info(
                "watch: %s looks unfinished; it is taken as it is if it stays so for %.0f s",
                file.name,
                UNFINISHED_QUIET_SECONDS,
            )
        return state not in self._unfinished or quiet >= UNFINISHED_QUIET_SECONDS

    def step(self) -> None:
        if registry.live(self._catalog) is None:
            raise UnavailableError(f"`{self._catalog.name}` has no live model yet.")
        reader, present = recipe_of(registry.live_model(self._catalog), self._recipe), set()
        for file, name in self._arrivals(reader):
            present.add(state := (file.name, file.size, file.tag))
            with suppress(FileNotFoundError):  # moved away meanwhile
                if state not in self._done and self._is_ready(file, reader):
                    entry = f"watched/{digest(file.name if file.store else file.location, content_tag(file))}.json"
                    if self._catalog.read(entry, Watched) is None:
                        self._catalog.write(entry, self._score(file, name))
                    self._done.add(state)
        self._since = {state: since for state, since in self._since.items() if state in present}
        self._done &= present
        self._unfinished &= present

    def _score(self, file: InputFile, name: str) -> Watched:
        folder = Path(self._recipe.settings.output).expanduser() if self._recipe.settings.output else None
        try:
            result = run_job(self._catalog, self._recipe, lambda *_: [file], "new", self._connect)
            if sum(result.manifest.errors.values()) == result.manifest.records:
                raise BadFileError(f"No record of {file.name} could be scored: {commonest(result.manifest.errors)}.")
        except BadFileError as error:
            log.info("watch: set aside: %s", error)
            if folder:
                with atomic(folder / f"{name}.error.txt") as draft:
                    draft.write_text(f"{error}\n")
            return Watched(source=file.name, reason=str(error))
        if folder:
            output.write(result, folder / f"{name}.csv")
        location = self._catalog.address_of(result.manifest.folder)
        log.info("watch: %s: %s; in %s", file.name, "; ".join(describe(result)[0]), location)
        return Watched(source=file.name, predictions=result.manifest.key)


def watch(catalog: Catalog, recipe: Recipe, connect: Connect) -> NoReturn:
    settings = recipe.settings
    if not settings.input:
        raise UserError("--watch needs --input: the folder or bucket prefix to watch.")
    if settings.output:
        results = Path(settings.output).expanduser().resolve()
        if "://" in settings.output or results.suffix.lower() in output.WRITERS:
            raise UserError("With --watch, --output is a local folder, which gets one .csv for each file.")
        if any(results.is_relative_to(Path(place).expanduser().resolve()) for place in settings.input):
            raise UserError(
                "--output lies inside the watched folder, so results would be scored in turn. Choose another."
            )
    log.info("watch: waiting for files in %s", ", ".join(settings.input))
    with connect() as address:
        watcher, problem = Watcher(catalog, recipe, lambda: nullcontext(address)), None
        while True:
            try:
                watcher.step()
                problem = None
            except UnavailableError as error:  # the file stays due, and is tried again
                if str(error) != problem:
                    log.info("watch: %s Waiting.", problem := str(error))
            time.sleep(POLL_SECONDS)
