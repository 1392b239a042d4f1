"""Running a molbeam command as users do, with its time and peak memory."""

import json
import platform
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    peak_megabytes: float  # the peaks of the processes that ran at one time, summed
    summary: dict


def _peak_kilobytes(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


def molbeam(*arguments):
    command = [sys.executable, "-m", "molbeam_cli", *map(str, arguments), "--json"]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stderr=log)
        while True:
            with suppress(psutil.Error, OSError, IndexError):
                peak = max(peak, sum(map(_peak_kilobytes, (process, *process.children(recursive=True)))))
            with suppress(psutil.TimeoutExpired):
                status = process.wait(0.25)
                break
        seconds = time.perf_counter() - started
        output.seek(0), log.seek(0)
        if status:
            sys.exit(f"{' '.join(command)} failed:\n{log.read().decode()}")
        return Measured(seconds, peak / 1024, json.load(output))


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def describe_machine():
    print(
        f"{psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.machine()}, "
        f"Python {platform.python_version()}"
    )
