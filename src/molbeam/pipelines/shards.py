"""The first pipeline of preprocessing and of prediction: files become numbered shards of records in scratch.

Only descriptors cross a shuffle, because Beam's local runner keeps whatever does in the driver's memory.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa

from molbeam import reading
from molbeam.formats.documents import Chunk
from molbeam.pipelines.runner import Runner, explained
from molbeam.pipelines.scratch import Scratch
from molbeam.recipes import Need, Recipe
from molbeam.sources import InputFile

_WORKER_START_SECONDS = 3
_GZIP_RATIO = 4


@dataclass(frozen=True)
class Shard:
    """Shards in the order of their names hold the records in input order."""

    name: str
    source: str
    first_record: int
    summary: dict[str, Any]

    def load(self, scratch: Scratch) -> pa.Table:
        return reading.numbered(scratch.read_table(f"{self.name}.arrow"), self.source, self.first_record)


class _Spilled(NamedTuple):
    name: str
    size: int
    layout: Any


@dataclass(frozen=True)
class _Job:
    recipe: Recipe
    need: Need
    scratch: Scratch
    summarise: Callable[[Recipe, pa.Table], dict[str, Any]] | None

    def cut(self, task: tuple[int, InputFile, bool]) -> list[_Spilled]:
        """Reads a file's chunks on the spot, or if it is to be spread, leaves them in scratch for any worker."""
        index, file, spread = task
        spilled, contents = [], []
        for number, (source, is_first, chunk) in enumerate(reading.chunks(self.recipe, file)):
            name = f"{index:06d}-{number:06d}"
            contents.append((name, source, is_first, self.recipe.notes(source, chunk) if is_first else []))
            if spread:
                self.scratch.write(f"{name}.chunk", pa.compress(chunk.data, "lz4"))
                spilled.append(_Spilled(name, len(chunk.data), chunk.layout))
            else:
                self._write_shard(name, chunk)
        self.scratch.write_json(f"{index:06d}.json", contents)
        return spilled

    def read_spilled(self, spilled: _Spilled) -> None:
        data = pa.decompress(self.scratch.read(f"{spilled.name}.chunk"), spilled.size, "lz4", asbytes=True)
        self._write_shard(spilled.name, Chunk(data, spilled.layout))

    def _write_shard(self, name: str, chunk: Chunk) -> None:
        table = self.recipe.read(chunk, self.need)
        self.scratch.write_table(f"{name}.arrow", table)
        summary = {"records": len(table), "found": reading.found_fields(table)}
        self.scratch.write_json(
            f"{name}.json", summary | (self.summarise(self.recipe, table) if self.summarise else {})
        )

    def shards(self, index: int) -> Iterator[Shard]:
        first_record = 0
        for name, source, is_first, notes in self.scratch.read_json(f"{index:06d}.json"):
            summary = self.scratch.read_json(f"{name}.json") | {"notes": notes}
            first_record = 0 if is_first else first_record
            yield Shard(name, source, first_record, summary)
            first_record += summary["records"]


def read_shards(
    runner: Runner,
    scratch: Scratch,
    recipe: Recipe,
    files: Sequence[InputFile],
    need: Need,
    summarise: Callable[[Recipe, pa.Table], dict[str, Any]] | None = None,
) -> list[Shard]:
    """`summarise` runs where a shard is read, and what it returns comes back in the shard's summary."""
    work = [file.size * (_GZIP_RATIO if file.name.lower().endswith((".gz", ".zip")) else 1) for file in files]
    seconds = sum(size / recipe.reading_speed(file.name) for size, file in zip(work, files, strict=True))
    workers = (
        runner.workers if runner.is_parallel_by_request else min(runner.workers, int(seconds / _WORKER_START_SECONDS))
    )
    # Spreading costs a copy, so only a file that would keep one worker busy after the others is spread.
    most = 0.75 * sum(work) / workers if workers > 1 else float("inf")
    largest_first = sorted(range(len(files)), key=lambda index: -work[index])
    job = _Job(recipe, need, scratch, summarise)
    with runner.pipeline("multi_processing", workers) as pipeline:
        _ = (
            pipeline
            | "Files" >> beam.Create([(index, files[index], work[index] > most) for index in largest_first])
            | "Cut and read" >> beam.FlatMap(explained(job.cut))
            | "Spread large files" >> beam.Reshuffle()
            | "Read spread chunks" >> beam.Map(explained(job.read_spilled))
        )
    shards = [shard for index in range(len(files)) for shard in job.shards(index)]
    reading.check_named_fields(recipe, files, {name for shard in shards for name in shard.summary["found"]})
    return shards
