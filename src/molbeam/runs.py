"""Run records, through which separately started phases find each other."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from molbeam.catalog import Catalog
from molbeam.commands import Summary
from molbeam.console import log
from molbeam.errors import UserError
from molbeam.manifests import PHASES, Manifest, Phase, RunRecord, now
from molbeam.settings import Settings

HEARTBEAT_SECONDS = 10.0
DEAD_AFTER_SECONDS = 180.0  # long enough for a killed pod's replacement to start
NEVER_STARTED_SECONDS = 1800.0
POLL_SECONDS = 1.0


def new_run_id() -> str:
    return f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


class Run:
    """One phase of one run, while it works. Set `output` before leaving `recorded`."""

    def __init__(self, catalog: Catalog, settings: Settings, phase: Phase) -> None:
        self.catalog, self.phase = catalog, phase
        self.id = settings.run_id or new_run_id()
        self.output: str | None = None
        self._joined, self._wait = settings.run_id is not None, settings.wait

    def upstream(self) -> str:
        """The key of the output of the phase before this one."""
        before = PHASES[PHASES.index(self.phase) - 1]
        if self._joined:
            return self._await(before)
        record = self.catalog.read(f"newest/{before}.json", RunRecord)
        if record is None or record.output is None:
            raise UserError(
                f"`{self.catalog.name}` has no finished {before} in {self.catalog.store.address}. "
                f"Run `molbeam {before}` first, or check --store and --name."
            )
        log.info("%s: using %s from the newest %s (run %s)", self.phase, record.output, before, record.run_id)
        return record.output

    def summary(self, output: Manifest, skipped: bool, lines: list[str], data: dict[str, Any]) -> Summary:
        location = self.catalog.address_of(output.folder)
        first = f"{self.phase}: {'already done, skipped: ' if skipped else ''}{lines[0]}"
        common = {"phase": self.phase, "run_id": self.id, "key": output.key, "location": location, "skipped": skipped}
        return Summary("\n  ".join([first, *lines[1:], f"in {location}"]), common | data)

    def _await(self, before: Phase) -> str:
        # Silence is timed on this machine's clock, since two pods' clocks may differ.
        started = changed = time.monotonic()
        seen, announced = None, False
        while True:
            record = self.catalog.read(f"runs/{self.id}/{before}.json", RunRecord)
            if record and record.output:
                return record.output
            if record and record.state == "failed":
                raise UserError(f"{before} failed in run {self.id}: {record.reason}")
            if record != seen:
                seen, changed = record, time.monotonic()
            silence = time.monotonic() - changed
            if record and silence > DEAD_AFTER_SECONDS:
                raise UserError(f"{before} died in run {self.id}: no heartbeat for {silence:.0f} s. Start it again.")
            if time.monotonic() - started >= self._wait or silence > NEVER_STARTED_SECONDS:
                state = "is still running. Raise --wait" if record else "has not started. Start it, or check --run-id"
                raise UserError(f"{before} of run {self.id} {state}.")
            if not announced:
                announced = True
                log.info("%s: waiting for %s of run %s", self.phase, before, self.id)
            time.sleep(POLL_SECONDS)


@contextmanager
def recorded(catalog: Catalog, settings: Settings, phase: Phase) -> Iterator[Run]:
    run = Run(catalog, settings, phase)
    path, finished = f"runs/{run.id}/{phase}.json", threading.Event()
    catalog.write(path, RunRecord(run_id=run.id, state="running"))

    def beat() -> None:
        while not finished.wait(HEARTBEAT_SECONDS):
            with suppress(UserError, OSError):  # the phase itself reports an outage that lasts
                catalog.write(path, RunRecord(run_id=run.id, state="running"))

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        try:
            yield run
        finally:
            finished.set()
            heart.join()
    except Exception as error:
        with suppress(UserError, OSError):
            catalog.store.check()  # fails fast where the store itself is the trouble
            catalog.write(path, RunRecord(run_id=run.id, state="failed", reason=str(error) or repr(error)))
        raise
    done = RunRecord(run_id=run.id, state="done", output=run.output)
    catalog.write(f"newest/{phase}.json", done)
    catalog.write(path, done)


def state_of(record: RunRecord) -> str:
    is_silent = (now() - record.heartbeat).total_seconds() > DEAD_AFTER_SECONDS
    return "died" if record.state == "running" and is_silent else record.state


def in_progress(catalog: Catalog) -> list[str]:
    records = (catalog.read(path, RunRecord) for path in catalog.sizes("runs") if path.endswith(".json"))
    return sorted({record.run_id for record in records if record and state_of(record) == "running"})
