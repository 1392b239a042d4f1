"""Finding the files that `--source` and `--input` name on disk or in a bucket."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from molbeam.catalog import Catalog
from molbeam.console import log
from molbeam.errors import BadFileError, UserError
from molbeam.manifests import RawManifest, StoredFile, digest
from molbeam.store import Entry, Store

if TYPE_CHECKING:
    from molbeam.store.s3 import S3Store


@dataclass(frozen=True)
class InputFile:
    """A local file, or with `store` an object there."""

    name: str
    location: str
    size: int
    tag: str = ""
    store: Store | None = None

    @contextmanager
    def local(self) -> Iterator[Path]:
        if self.store is None:
            yield Path(self.location)
        else:
            with self.store.local_copy(self.location) as path:
                yield path


@dataclass(frozen=True, kw_only=True)
class RawFile(InputFile):
    """A file of a raw output, checked against its manifest when read."""

    catalog: Catalog
    folder: str

    @contextmanager
    def local(self) -> Iterator[Path]:
        with self.catalog.verified(self.folder, StoredFile(key=self.location, size=self.size, sha256=self.tag)) as path:
            yield path


def raw_files(catalog: Catalog, raw: RawManifest) -> list[InputFile]:
    return [
        RawFile(name, file.key, file.size, file.sha256, catalog.store, catalog=catalog, folder=raw.folder)
        for name, file in raw.files.items()
    ]


def staged(file: InputFile, catalog: Catalog, prefix: str) -> InputFile:
    """Puts a local file in the store, for workers on other machines."""
    if file.store:
        return file
    key = catalog.key(f"{prefix}/{digest(file.location)}")
    catalog.store.upload(key, Path(file.location))
    return replace(file, location=key, store=catalog.store)


def is_data_file(name: str, suffixes: Sequence[str]) -> bool:
    """`name` is relative to the folder that was asked for. Hidden files and archivers' side folders are not data."""
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in name.split("/"))
    return not hidden and name.lower().removesuffix(".gz").endswith((*suffixes, ".zip"))


def local_files(pattern: str, suffixes: Sequence[str], store: str) -> list[InputFile]:
    path = Path(pattern).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    found: list[Path] = []
    own = Path(store).expanduser().resolve()
    for match in matches:
        if match.is_dir():
            inside = [file for file in sorted(match.rglob("*")) if file.is_file()]
            found += [
                file
                for file in inside
                if is_data_file(file.relative_to(match).as_posix(), suffixes) and own not in file.resolve().parents
            ]
        elif match.is_file():
            found.append(match)
        else:
            raise BadFileError(f"{match} is not a regular file. Save its content to a file first.")
    statuses = ((file, file.stat()) for file in dict.fromkeys(found))
    return [InputFile(str(file), str(file.resolve()), info.st_size, str(info.st_mtime_ns)) for file, info in statuses]


def bucket_of(address: str, store: str) -> "S3Store":
    from molbeam.store.s3 import S3Store

    root = "/".join(address.split("/")[:3])
    # The store's own keys serve for its own bucket, unless the user has set up S3 access of their own.
    own_access = any(os.environ.get(name) for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID"))
    return S3Store(root, is_store=f"{store}/".startswith(f"{root}/") and not own_access)


def bucket_files(address: str, suffixes: Sequence[str], store: str) -> list[InputFile]:
    bucket = bucket_of(address, store)
    key = address.removeprefix(bucket.address).lstrip("/")
    entries: list[Entry]
    if wildcard := re.search(r"[*?[]", key):
        bucket.check()
        entries = bucket.entries(key[: wildcard.start()].rpartition("/")[0])
        entries = [entry for entry in entries if fnmatch.fnmatchcase(entry.key, key)]
    elif key and not key.endswith("/") and (single := bucket.entry(key, first_contact=True)):
        entries = [single]
    else:
        bucket.check()
        entries = [entry for entry in bucket.entries(key) if is_data_file(entry.key.removeprefix(key), suffixes)]
    return [InputFile(bucket.address_of(entry.key), entry.key, entry.size, entry.tag, bucket) for entry in entries]


def find(address: str, suffixes: Sequence[str], store: str) -> list[InputFile]:
    if address.startswith("s3://"):
        return bucket_files(address, suffixes, store)
    if "://" in address:
        scheme = address.partition("://")[0]
        raise UserError(f"{scheme}:// cannot be read here. Name a file, a folder, a glob or an s3:// address.")
    return local_files(address, suffixes, store)


def nothing_found(address: str, suffixes: Sequence[str]) -> UserError:
    return UserError(
        f"Found no file at {address}. Check the path; in a folder, molbeam takes {', '.join(suffixes)} (plain or .gz) "
        "and .zip files."
    )


def input_files(addresses: Sequence[str], suffixes: Sequence[str], store: str) -> list[InputFile]:
    if not addresses:
        raise UserError("Name the files to read with --input.")
    files: dict[str, InputFile] = {}
    for address in addresses:
        found = find(address, suffixes, store)
        if not found:
            raise nothing_found(address, suffixes)
        for file in found:
            if files.setdefault(file.name if file.store else file.location, file) is not file:
                log.info("%s is named twice, and read once", file.name)
    return list(files.values())
