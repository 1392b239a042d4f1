"""Tags and columns, found by name whatever their case and spacing."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import pyarrow as pa

from molbeam.formats.numbers import Decimal, decimal_mark, is_numeric, parse_numbers


@functools.lru_cache(maxsize=4096)
def fold(name: str) -> str:
    return "".join(letter for letter in name.casefold() if letter not in " _.\t\xa0\ufeff-") or name


def spellings(name: str, present: Iterable[str]) -> list[str]:
    """The names that stand for `name`: itself if it is present, else those that differ in case or spacing."""
    present = list(dict.fromkeys(present))
    return [name] if name in present else [other for other in present if fold(other) == fold(name)]


class Fields(ABC):
    """The named values of a chunk's records."""

    decimal: Decimal = None

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @abstractmethod
    def values(self, name: str) -> pa.Array:
        """Text, or a Parquet column's own type. Null where a record has no such value."""

    def has(self, name: str) -> bool:
        return bool(spellings(name, self.names))

    def texts(self, name: str) -> pa.Array:
        return self.values(name).cast(pa.string())

    def numbers(self, name: str, what: str | None = None) -> tuple[pa.Array, pa.Array]:
        """The values, and why each is unusable. A blank is null in both."""
        values = self.values(name)
        if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
            values = values.cast(pa.string())
        decimal = self.decimal or (decimal_mark(values[:5000]) if pa.types.is_string(values.type) else None)
        return parse_numbers(values, what or name, decimal)

    def numeric_names(self) -> list[str]:
        return [name for name in self.names if name and is_numeric(self.values(name)[:20_000])]
