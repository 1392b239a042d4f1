"""One model name's part of the store: finding, writing and verifying the phases' outputs."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from molbeam.errors import DamagedOutputError, UserError
from molbeam.files import sha256
from molbeam.manifests import PHASES, Document, Manifest, RunRecord, StoredFile
from molbeam.store import Store, open_store

D = TypeVar("D", bound=Document)
M = TypeVar("M", bound=Manifest)

OUTPUT_KINDS = dict(zip(PHASES, ("raw", "datasets", "models", "predictions"), strict=True))


class Damage(Document):
    reason: str


@dataclass(frozen=True)
class Catalog:
    store: Store
    name: str

    @classmethod
    def open(cls, address: str, name: str, patience: float = 0) -> "Catalog":
        """Checks the store, and refuses one that a newer molbeam has written to, before anything is written."""
        catalog = cls(open_store(address), name)
        catalog.store.check(patience)
        catalog.read("live.json", Document)
        for phase, kind in OUTPUT_KINDS.items():
            if newest := catalog.read(f"newest/{phase}.json", RunRecord):
                catalog.read(f"{kind}/{newest.output}/manifest.json", Document)
        return catalog

    def key(self, relative: str) -> str:
        return f"{self.name}/{relative}"

    def address_of(self, relative: str) -> str:
        return self.store.address_of(self.key(relative))

    def children(self, relative: str) -> list[str]:
        return self.store.children(self.key(relative))

    def sizes(self, relative: str) -> dict[str, int]:
        entries = self.store.entries(self.key(relative))
        return {entry.key.removeprefix(self.key("")): entry.size for entry in entries}

    def read(self, relative: str, kind: type[D]) -> D | None:
        data = self.store.read(self.key(relative))
        return None if data is None else kind.decode(data, self.address_of(relative))

    def write(self, relative: str, document: Document) -> None:
        self.store.write(self.key(relative), document.encode())

    def create(self, relative: str, document: Document) -> bool:
        return self.store.create(self.key(relative), document.encode())

    def upload(self, relative: str, path: Path) -> StoredFile:
        self.store.upload(self.key(relative), path)
        return StoredFile(key=relative, size=path.stat().st_size, sha256=sha256(path))

    def upload_folder(self, relative: str, folder: Path) -> dict[str, StoredFile]:
        names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
        return {name: self.upload(f"{relative}/{name}", folder / name) for name in names}

    def delete_below(self, relative: str) -> None:
        for key in self.sizes(relative):
            self.store.delete(self.key(key))

    def manifest(self, kind: type[M], key: str) -> M | None:
        return self.read(f"{kind.kind}/{key}/manifest.json", kind)

    def require(self, kind: type[M], key: str) -> M:
        if found := self.manifest(kind, key):
            return found
        where = self.address_of(f"{kind.kind}/{key}")
        raise DamagedOutputError(f"{where} is gone or has no readable manifest. `molbeam run` makes it again.")

    def is_intact(self, manifest: Manifest) -> bool:
        """Compares sizes only. Checksums are compared whenever a file is read, and a mismatch leaves a mark."""
        sizes = self.sizes(manifest.folder)
        return f"{manifest.folder}/damaged.json" not in sizes and all(
            file.size == (sizes[file.key] if file.key in sizes else self.store.size(self.key(file.key)))
            for file in manifest.files.values()
        )

    def look_up(self, kind: type[M], digest: str, force: bool) -> "M | Attempt":
        """The finished output with this digest, or else an attempt to make it.

        Finished outputs never change, so a forced or damaged one is followed by `<digest>-2`, and so on.
        """
        key, generation, newest = digest, 1, None
        while self.store.size(self.key(f"{kind.kind}/{key}/manifest.json")) is not None:
            newest, generation = key, generation + 1
            key = f"{digest}-{generation}"
        found = self.manifest(kind, newest) if newest else None
        if found and not force and self.is_intact(found):
            return found
        return Attempt(self, key, f"{kind.kind}/{key}/{secrets.token_hex(4)}")

    @contextmanager
    def verified(self, folder: str, file: StoredFile) -> Iterator[Path]:
        """A checked local copy of a file that the manifest in `folder` lists."""
        with ExitStack() as stack:
            try:
                path = stack.enter_context(self.store.local_copy(self.key(file.key)))
            except FileNotFoundError:
                raise self._damaged(folder, file, "is missing") from None
            if sha256(path) != file.sha256:
                raise self._damaged(folder, file, "does not match its checksum")
            yield path

    def download(self, manifest: Manifest, prefix: str, folder: Path) -> list[Path]:
        """Checked copies of the files whose names begin with `prefix`, under those names."""
        paths = []
        for name in manifest.named(prefix):
            file, path = manifest.files[name], folder / name
            if not path.resolve().is_relative_to(folder.resolve()):
                raise self._damaged(manifest.folder, file, "has a name that leaves its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                self.store.download(self.key(file.key), path)
            if not path.exists() or sha256(path) != file.sha256:
                raise self._damaged(manifest.folder, file, "is missing or does not match its checksum")
            paths.append(path)
        return paths

    def _damaged(self, folder: str, file: StoredFile, problem: str) -> DamagedOutputError:
        reason = f"{self.address_of(file.key)} {problem}"
        with suppress(UserError, OSError):  # the model sync may only read
            self.create(f"{folder}/damaged.json", Damage(reason=reason))
        return DamagedOutputError(f"{reason}. `molbeam run` makes it again.")


@dataclass(frozen=True)
class Attempt:
    """One try at an output. Its files go under a prefix of its own, and the first manifest created wins."""

    catalog: Catalog
    key: str
    prefix: str

    def upload(self, name: str, path: Path) -> StoredFile:
        return self.catalog.upload(f"{self.prefix}/{name}", path)

    def commit(self, manifest: M) -> M:
        if self.catalog.create(f"{manifest.folder}/manifest.json", manifest):
            return manifest
        self.catalog.delete_below(self.prefix)
        return self.catalog.require(type(manifest), self.key)
