"""The first pipeline of preprocessing and of prediction: files become numbered shards of records in scratch.

Only descriptors cross a shuffle, because Beam's local runner keeps whatever does in the driver's memory.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa

from molbeam import reading
from molbeam.formats.documents import Chunk
from molbeam.pipelines.planning import Task, plan, workers_worth_starting
from molbeam.pipelines.runner import Runner, explained
from molbeam.pipelines.scratch import Scratch
from molbeam.recipes import Need, Recipe
from molbeam.sources import InputFile


@dataclass(frozen=True)
class Shard:
    """Shards in the order of their names hold the records in input order."""

    name: str
    source: str
    first_record: int
    summary: dict[str, Any]

    def load(self, scratch: Scratch) -> pa.Table:
        return reading.numbered(scratch.read_table(f"{self.name}.arrow"), self.source, self.first_record)


@dataclass(frozen=True)
class _Job:
    recipe: Recipe
    need: Need
    scratch: Scratch
    summarise: Callable[[Recipe, pa.Table], dict[str, Any]] | None

    def read(self, task: Task) -> None:
        contents = []
        for number, (source, is_first, chunk) in enumerate(reading.chunks(self.recipe, task.file)):
            name = f"{task.number:06d}-{number:06d}"
            contents.append((name, source, is_first, self.recipe.notes(source, chunk) if is_first else []))
            if number % task.parts == task.part:
                self._write_shard(name, chunk)
        if task.part == 0:
            self.scratch.write_json(f"{task.number:06d}.json", contents)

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
    mode, worthwhile = workers_worth_starting(recipe, files)
    workers = runner.workers if runner.is_parallel_by_request else min(runner.workers, worthwhile)
    job = _Job(recipe, need, scratch, summarise)
    with runner.pipeline(mode, workers) as pipeline:
        _ = pipeline | "Tasks" >> beam.Create(plan(recipe, files, workers)) | "Read" >> beam.Map(explained(job.read))
    shards = [shard for index in range(len(files)) for shard in job.shards(index)]
    reading.check_named_fields(recipe, files, {name for shard in shards for name in shard.summary["found"]})
    return shards
