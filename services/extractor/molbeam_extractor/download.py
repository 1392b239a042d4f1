"""Fetching one remote file whole: with back-off, and resuming where the server allows it."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import tenacity

from molbeam.console import log
from molbeam.errors import UnavailableError, from_os_error
from molbeam_extractor.remote import PassingError, Remote, Version

T = TypeVar("T")

ATTEMPTS = 6  # in a row, without getting any further
FIRST_WAIT_SECONDS = 0.5


def retried(name: str, action: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    furthest = 0
    while True:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(PassingError),
            wait=tenacity.wait_exponential(FIRST_WAIT_SECONDS) + tenacity.wait_random(0, FIRST_WAIT_SECONDS),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            before_sleep=lambda state: log.info(
                "extract: %s: %s; trying again", name, state.outcome and state.outcome.exception()
            ),
            reraise=True,
        )
        try:
            return retrying(action)
        except PassingError as error:
            if progress() <= furthest:
                raise UnavailableError(
                    f"Could not fetch {name} in {ATTEMPTS} attempts ({error}). Check the address and the network; "
                    "files that did arrive are kept."
                ) from None
            furthest = progress()


def download(remote: Remote, version: Version, path: Path, advance: Callable[[float, str], None]) -> None:
    path.write_bytes(b"")

    def attempt() -> None:
        have = path.stat().st_size
        with remote.open(0 if have == version.size else have, version) as stream, path.open("r+b", 0) as file:
            file.truncate(file.seek(stream.offset))
            advance(stream.offset - have, "")
            for block in stream.blocks:
                try:
                    advance(file.write(block), "")
                except OSError as error:  # not to be taken for the network's
                    raise from_os_error(error) from None
        if stream.size not in (None, path.stat().st_size):
            raise PassingError("the download was cut short")

    retried(remote.name, attempt, lambda: path.stat().st_size)
