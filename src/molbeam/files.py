"""Local files: atomic writes, checksums, and temporary folders that a stop signal cleans up."""

import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_temporary: set[Path] = set()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def _removed_afterwards(path: Path) -> Iterator[Path]:
    _temporary.add(path)
    try:
        yield path
    finally:
        _remove(path)
        _temporary.discard(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def remove_temporary() -> None:
    for path in list(_temporary):
        _remove(path)


@contextmanager
def temporary_folder(parent: str | None = None) -> Iterator[Path]:
    if parent:
        Path(parent).mkdir(parents=True, exist_ok=True)
    with _removed_afterwards(Path(tempfile.mkdtemp(prefix="molbeam-", dir=parent)).resolve()) as folder:
        yield folder


@contextmanager
def hidden_sibling(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _removed_afterwards(path.with_name(f".{secrets.token_hex(8)}.partial")) as sibling:
        yield sibling


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a path to write. It takes the place of `path` only if the block succeeds."""
    with hidden_sibling(path) as draft:
        yield draft
        flush_to_disk(draft)
        draft.replace(path)
