"""How every molbeam command runs and ends: promptly on a signal, and with one message for a user's mistake."""

import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from molbeam import console, errors, files, runtime
from molbeam.errors import UserError


def _exit(status: int) -> NoReturn:
    """Skips the interpreter's shutdown, in which TensorFlow and protobuf are slow and can crash."""
    files.remove_temporary()
    os._exit(status)


def run_to_exit(action: Callable[[], object]) -> NoReturn:
    runtime.configure()
    # Stopping at once is safe: an output without its manifest does not exist.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda number, _: _exit(128 + number))
    status = 0
    try:
        try:
            action()
        except SystemExit as finished:
            status = int(finished.code or 0)
        sys.stdout.flush()
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except (UserError, OSError) as error:
        explained = error if isinstance(error, UserError) else errors.from_os_error(error)
        print(f"error: {console.printable(str(explained))}", file=sys.stderr)
        status = explained.exit_status
    except Exception:
        sys.excepthook(*sys.exc_info())
        status = 1
    sys.stderr.flush()
    _exit(status)
