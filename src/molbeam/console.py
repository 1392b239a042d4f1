"""Logs and progress, on standard error: bars on a terminal, plain lines elsewhere."""

import faulthandler
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

log = logging.getLogger("molbeam")

_SECONDS_BETWEEN_LINES = 15


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar swaps the stream to keep itself below the log.
        print(printable(self.format(record)), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Shows control characters as escapes, so that a file's text cannot drive the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


def set_up(verbose: bool) -> None:
    log.handlers = [_Handler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    if verbose:
        logging.basicConfig(level=logging.INFO)
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.simplefilter("ignore")
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger("tensorflow").disabled = True
    # Native libraries write straight to descriptor 2, whatever their log level. Python keeps a copy of it.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    faulthandler.enable(sys.stderr)


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float, str], None]]:
    """Yields `advance(amount, note)`."""
    if sys.stderr.isatty():
        text = [TextColumn(template, markup=False) for template in ("{task.description}", "{task.fields[note]}")]
        columns = (text[0], BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), text[1])
        with Progress(*columns, console=Console(file=sys.stderr), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(description, total=total, note="")
            yield lambda amount, note: bar.update(task, advance=amount, note=note)
        return
    done, last_line = 0.0, time.monotonic()

    def advance(amount: float, note: str) -> None:
        nonlocal done, last_line
        done += amount
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s: %s %s", description, f"{done / total:.0%}" if total else f"{done:,.0f}", note)

    yield advance
