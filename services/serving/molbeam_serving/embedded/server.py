"""The embedded server together with a model sync, serving a store's live versions."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from molbeam.errors import UserError
from molbeam.files import temporary_folder
from molbeam.store import Store
from molbeam_serving import sync
from molbeam_serving.embedded import grpc_api, rest_api
from molbeam_serving.embedded.models import Models, read_config


class Addresses(NamedTuple):
    grpc: str
    rest: str | None


@contextmanager
def listening(models: Models, host: str, port: int, rest_port: int | None) -> Iterator[Addresses]:
    """Port 0 takes any free one."""
    with ExitStack() as stack:
        try:
            server, port = grpc_api.start(models, host, port)
            stack.callback(server.stop, 0)
            if rest_port is not None:
                web = stack.enter_context(rest_api.start(models, host, rest_port))
                stack.callback(web.shutdown)
                rest_port = web.server_port
        except (RuntimeError, OSError):
            raise UserError(
                f"Cannot listen on {host}, ports {port} and {rest_port}. Choose others with --port and --rest-port."
            ) from None
        yield Addresses(f"{host}:{port}", None if rest_port is None else f"http://{host}:{rest_port}")


@contextmanager
def serving(
    store: Store, only: str | None = None, host: str = "127.0.0.1", port: int = 0, rest_port: int | None = None
) -> Iterator[Addresses]:
    """Serves every live version in the store, or `only` one name's, and follows promotions and rollbacks."""
    models, stopped = Models(), threading.Event()
    with temporary_folder() as folder:
        mirror = sync.Mirror(store, folder, models.availability, only)
        if only:
            mirror.mirror(only)  # unguarded, so that a damaged model is an error at once

        def refresh() -> None:
            mirror.step()
            models.refresh(read_config(folder / sync.CONFIG_FILE))

        def follow() -> None:
            while not stopped.wait(sync.POLL_SECONDS):
                refresh()

        refresh()
        follower = threading.Thread(target=follow, daemon=True)
        with listening(models, host, port, rest_port) as addresses:
            follower.start()
            try:
                yield addresses
            finally:
                stopped.set()
                follower.join(timeout=5)
