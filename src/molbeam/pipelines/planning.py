"""Dividing the reading of some files among workers."""

from collections.abc import Sequence
from typing import NamedTuple

from molbeam.pipelines.runner import Mode
from molbeam.recipes import Recipe
from molbeam.sources import InputFile

_SECONDS_PER_PROCESS = 3
_THREADS_FROM_SECONDS, _THREADS_UNTIL_SECONDS = 1, 9
_GZIP_RATIO = 4
_CUTTING_BYTES_PER_SECOND = 500e6


class Task(NamedTuple):
    """Every `parts`-th chunk of one file, starting with chunk `part`.

    Nobody can jump into a gzip stream, so each part cuts the whole file. That is quicker than passing chunks around.
    """

    number: int
    file: InputFile
    part: int = 0
    parts: int = 1


def _text_bytes(file: InputFile) -> int:
    return file.size * (_GZIP_RATIO if file.name.lower().endswith((".gz", ".zip")) else 1)


def _seconds(recipe: Recipe, file: InputFile, parts: int = 1) -> float:
    """Roughly how long one part takes."""
    whole = _text_bytes(file) / recipe.reading_speed(file.name)
    cutting = min(whole, _text_bytes(file) / _CUTTING_BYTES_PER_SECOND)
    return cutting + (whole - cutting) / parts


def workers_worth_starting(recipe: Recipe, files: Sequence[InputFile]) -> tuple[Mode, int]:
    """Threads start at once but wait for each other, so they suit the jobs that are too short for processes."""
    seconds = sum(_seconds(recipe, file) for file in files)
    if recipe.reads_in_threads and _THREADS_FROM_SECONDS < seconds < _THREADS_UNTIL_SECONDS:
        return "multi_threading", 2
    return "multi_processing", max(1, int(seconds / _SECONDS_PER_PROCESS))


def plan(recipe: Recipe, files: Sequence[InputFile], workers: int) -> list[Task]:
    """Tasks to deal out in turn. The largest files are shared by all workers, as far as that ends the job sooner."""
    whole = sorted(map(Task, range(len(files)), files), key=lambda task: -_seconds(recipe, task.file))
    alone, shared = ([_seconds(recipe, task.file, parts) for task in whole] for parts in (1, workers))
    count = min(range(min(len(files), 2 * workers) + 1), key=lambda n: sum(shared[:n]) + sum(alone[n::workers]))
    parts = [task._replace(part=part, parts=workers) for task in whole[:count] for part in range(workers)]
    return parts + whole[count:]
