"""A store in a local folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from molbeam.errors import UserError
from molbeam.files import atomic
from molbeam.store.base import Entry, Store


class FolderStore(Store):
    def __init__(self, folder: str | Path) -> None:
        self.root = Path(folder).expanduser().resolve()
        self.address = str(self.root)

    def check(self, patience: float = 0) -> None:
        if self.root.exists() and not self.root.is_dir():
            raise UserError(f"--store {self.root} is a file. Name a folder or s3://bucket/prefix.")

    def read(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, key: str, data: bytes) -> None:
        with atomic(self.root / key) as draft:
            draft.write_bytes(data)

    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / ".lock"):  # the kernel drops it when its process dies
            if self.read(key) != expected:
                return False
            self.write(key, data)
            return True

    def upload(self, key: str, path: Path) -> None:
        with atomic(self.root / key) as draft:
            shutil.copyfile(path, draft)

    def download(self, key: str, path: Path) -> None:
        shutil.copyfile(self.root / key, path)

    @contextmanager
    def local_copy(self, key: str) -> Iterator[Path]:
        yield (self.root / key).resolve(strict=True)

    def size(self, key: str) -> int | None:
        path = self.root / key
        return path.stat().st_size if path.is_file() else None

    def entries(self, prefix: str) -> list[Entry]:
        found = []
        for path in (self.root / prefix).rglob("*"):
            with suppress(FileNotFoundError):  # another process's draft, renamed meanwhile
                if path.is_file():
                    status = path.stat()
                    found.append(Entry(path.relative_to(self.root).as_posix(), status.st_size, str(status.st_mtime_ns)))
        return sorted(found)

    def children(self, prefix: str) -> list[str]:
        return sorted(path.name for path in (self.root / prefix).glob("*") if path.is_dir())

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)
        with suppress(OSError):  # stops at the first folder that still holds something
            for folder in Path(key).parents[:-1]:
                (self.root / folder).rmdir()
