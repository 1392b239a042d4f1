"""Choosing Beam's options, and bringing a worker's explanation back to the user."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal
from unittest import mock

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.job_server import StopOnExitJobServer

from molbeam import errors
from molbeam.errors import UnavailableError, UserError
from molbeam.runtime import allowed_cores
from molbeam.settings import Settings

Mode = Literal["in_memory", "multi_threading", "multi_processing"]

_LOCAL_RUNNERS = ("fnapirunner", "directrunner", "direct")
_CLUSTER_WORKERS = 4  # a guess that only decides how many share a large file
_EXPLANATION = re.compile(r"molbeam-(\w+)-([0-9a-f]+)-")


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Beam serves local and LOOPBACK workers without authentication on every interface, and has no option for that."""
    create = grpc.server

    def loopback_server(*arguments: Any, **keywords: Any) -> Any:
        server = create(*arguments, **keywords)
        bind = server.add_insecure_port
        server.add_insecure_port = lambda address: bind(address.replace("[::]", "127.0.0.1"))
        return server

    with mock.patch.object(grpc, "server", loopback_server):
        yield


@contextmanager
def _stopping_job_servers() -> Iterator[None]:
    """Beam leaves a job server that it has started to the interpreter's shutdown, which molbeam skips."""
    start = StopOnExitJobServer.start

    def start_until_the_end(server: StopOnExitJobServer) -> Any:
        started.callback(server.stop)
        return start(server)

    with ExitStack() as started, mock.patch.object(StopOnExitJobServer, "start", start_until_the_end):
        yield


class Runner:
    def __init__(self, settings: Settings) -> None:
        self._flags = list(settings.beam_options)
        try:
            self._given = PipelineOptions(self._flags).get_all_options(drop_default=True)
        except SystemExit:
            raise UserError(f"Beam does not understand the options after `--`: {' '.join(self._flags)}") from None
        self.is_local = str(self._given.get("runner", "direct")).lower() in _LOCAL_RUNNERS
        chosen = settings.workers or self._given.get("direct_num_workers")
        self.is_parallel_by_request = bool(chosen) or "direct_running_mode" in self._given or not self.is_local
        if self.is_local:
            self.workers = chosen or allowed_cores()
        else:
            self.workers = max(self._given.get("parallelism", 0), self._given.get("num_workers", 0)) or _CLUSTER_WORKERS

    def _options(self, mode: Mode, tasks: int) -> PipelineOptions:
        if not self.is_local:
            return PipelineOptions(self._flags)
        workers = 1 if mode == "in_memory" else max(1, min(self.workers, tasks))
        mode = self._given.get("direct_running_mode", mode) if workers > 1 else "in_memory"
        # Beam's default runner would download a binary at run time.
        return PipelineOptions(self._flags, runner="FnApiRunner", direct_running_mode=mode, direct_num_workers=workers)

    @contextmanager
    def pipeline(self, mode: Mode, tasks: int) -> Iterator[beam.Pipeline]:
        """`mode` and `tasks` size the local runner. Other runners go by their own options."""
        try:
            with _on_loopback(), _stopping_job_servers(), beam.Pipeline(options=self._options(mode, tasks)) as pipeline:
                yield pipeline
        except Exception as error:
            if found := _EXPLANATION.search(str(error)):
                raise getattr(errors, found[1], UserError)(bytes.fromhex(found[2]).decode()) from None
            if not self.is_local and (explanation := self._cluster_failure(error)):
                raise UnavailableError(explanation) from None
            raise

    def _cluster_failure(self, error: Exception) -> str | None:
        """This process's stack says nothing about what went wrong elsewhere."""
        if isinstance(error, grpc.FutureTimeoutError | grpc.RpcError):
            return (
                f"No Beam job server answers at {self._given.get('job_endpoint', 'its address')}. Check that it runs."
            )
        return f"The runner gave up. {error}" if "failed in state" in str(error) else None


def explained(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runners pass on a worker's failure as text, so an explanation is packed to survive that."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (UserError, OSError) as error:
            known = error if isinstance(error, UserError) else errors.from_os_error(error)
            raise RuntimeError(
                f"molbeam-{type(known).__name__}-{str(known).encode(errors='replace').hex()}- {known}"
            ) from None

    return call
