"""What every store offers. A write is all or nothing, and keys use `/`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from molbeam.files import temporary_folder


class Entry(NamedTuple):
    key: str
    size: int
    tag: str  # changes whenever the content does


class Store(ABC):
    address: str

    def address_of(self, key: str) -> str:
        return f"{self.address}/{key}"

    @abstractmethod
    def check(self, patience: float = 0) -> None:
        """Raises `UserError` unless the store can be used, trying for at least `patience` seconds."""

    @abstractmethod
    def read(self, key: str) -> bytes | None:
        """None when the key is absent."""

    @abstractmethod
    def write(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        """Writes only if the key holds `expected`, or is absent when that is None."""

    def create(self, key: str, data: bytes) -> bool:
        return self.swap(key, None, data)

    @abstractmethod
    def upload(self, key: str, path: Path) -> None: ...

    @abstractmethod
    def download(self, key: str, path: Path) -> None:
        """Raises `FileNotFoundError` when the key is absent."""

    @contextmanager
    def local_copy(self, key: str) -> Iterator[Path]:
        """A file to read, not to change. Raises `FileNotFoundError` when the key is absent."""
        with temporary_folder() as folder:
            self.download(key, folder / "file")
            yield folder / "file"

    @abstractmethod
    def size(self, key: str) -> int | None:
        """None when the key is absent."""

    @abstractmethod
    def entries(self, prefix: str) -> list[Entry]:
        """Everything below a folder-like prefix, sorted by key."""

    @abstractmethod
    def children(self, prefix: str) -> list[str]:
        """The names of the folders directly below a prefix, sorted."""

    @abstractmethod
    def delete(self, key: str) -> None: ...
