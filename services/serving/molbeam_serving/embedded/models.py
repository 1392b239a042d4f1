"""The models being served: the highest numbered version under each base path."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import tensorflow as tf
from google.protobuf import text_format
from numpy.typing import NDArray
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2, model_pb2
from tensorflow_serving.config import model_server_config_pb2

from molbeam.console import log
from molbeam.learning.saved_model import LoadedModel

Code = grpc.StatusCode


class ServingError(Exception):
    def __init__(self, message: str, code: grpc.StatusCode = Code.INVALID_ARGUMENT) -> None:
        super().__init__(message[:1024])
        self.code = code


@dataclass(frozen=True)
class Servable:
    name: str
    version: int
    model: LoadedModel

    def signature(self, name: str, code: grpc.StatusCode) -> Any:
        if name not in self.model.signatures:
            raise ServingError(f'Serving signature key "{name}" not found.', code)
        return self.model.signatures[name]

    def run(self, signature: str, inputs: Mapping[str, NDArray[Any]], outputs: list[str]) -> dict[str, NDArray[Any]]:
        try:
            return self.model.run(signature, inputs, outputs)
        except tf.errors.OpError as error:
            # The first lines name the node and the cause; those between are the exporting process's stack.
            lines = [line for line in error.message.splitlines() if line.strip() and not line.startswith("  File")]
            raise ServingError(" ".join(lines[-3:]), next(c for c in Code if c.value[0] == error.error_code)) from None
        except (ValueError, TypeError) as error:
            raise ServingError(str(error)) from None


def read_config(path: Path) -> dict[str, Path]:
    config = text_format.Parse(path.read_text(), model_server_config_pb2.ModelServerConfig())
    return {model.name: Path(model.base_path) for model in config.model_config_list.config}


class Models:
    def __init__(self) -> None:
        self._serving: dict[str, Servable] = {}
        self._ended: dict[tuple[str, int], str] = {}  # with the load's error, if that was why
        self._refreshing = threading.Lock()

    def refresh(self, bases: Mapping[str, Path]) -> None:
        """A new version is loaded before the old one goes, and one that fails to load is not tried again."""
        with self._refreshing:
            for name in {*bases, *self._serving}:
                with suppress(OSError):  # a vanished base path leaves its model alone
                    folders = bases[name].iterdir() if name in bases else ()
                    self._serve_highest(name, {int(path.name): path for path in folders if path.name.isdecimal()})

    def _serve_highest(self, name: str, folders: Mapping[int, Path]) -> None:
        for model, version in list(self._ended):
            if model == name and version not in folders:
                self._ended[model, version] = ""
        current, version = self._serving.get(name), max(folders, default=-1)
        if (current and current.version == version) or self._ended.get((name, version)):
            return
        if folders:
            try:
                self._serving[name] = Servable(name, version, LoadedModel(folders[version]))
            except Exception as error:  # whatever is wrong with the files, the server goes on
                self._ended[name, version] = str(error)[:1024] or type(error).__name__
                log.info("server: could not load %s version %d: %s", name, version, self._ended[name, version])
                return
            self._ended.pop((name, version), None)
        else:
            self._serving.pop(name, None)
        if current:
            self._ended[name, current.version] = ""

    def availability(self, name: str, version: int) -> bool | None:
        current = self._serving.get(name)
        return True if current and current.version == version else False if self._ended.get((name, version)) else None

    def missing(self, names: Mapping[str, Path]) -> dict[str, bool]:
        """The names that are not served, and whether that is because a load failed."""
        failed = {name for (name, _), error in list(self._ended.items()) if error}
        return {name: name in failed for name in names if name not in self._serving}

    def find(self, spec: model_pb2.ModelSpec) -> Servable:
        if not spec.name:
            raise ServingError("Missing ModelSpec, or its name")
        if spec.HasField("version_label"):
            raise ServingError(f"Unrecognized servable version label: {spec.version_label}")
        found, is_pinned = self._serving.get(spec.name), spec.HasField("version")
        if found is None or (is_pinned and spec.version.value != found.version):
            wanted = f"Specific({spec.name}, {spec.version.value})" if is_pinned else f"Latest({spec.name})"
            raise ServingError(f"Servable not found for request: {wanted}", Code.NOT_FOUND)
        return found

    def status(self, spec: model_pb2.ModelSpec) -> get_model_status_pb2.GetModelStatusResponse:
        if not spec.name:
            raise ServingError("Missing ModelSpec, or its name")
        states = {version: ("END", error) for (name, version), error in list(self._ended.items()) if name == spec.name}
        if current := self._serving.get(spec.name):
            states[current.version] = ("AVAILABLE", "")
        response = get_model_status_pb2.GetModelStatusResponse()
        for version, (state, error) in sorted(states.items(), reverse=True):
            if not spec.HasField("version") or spec.version.value == version:
                status = {"error_code": "UNKNOWN" if error else "OK", "error_message": error}
                response.model_version_status.add(version=version, state=state, status=status)
        if not response.model_version_status:
            raise ServingError(f"Could not find the requested versions of model {spec.name}", Code.NOT_FOUND)
        return response

    def metadata(self, spec: model_pb2.ModelSpec) -> get_model_metadata_pb2.GetModelMetadataResponse:
        servable = self.find(spec)
        response = get_model_metadata_pb2.GetModelMetadataResponse(
            model_spec={"name": spec.name, "version": {"value": servable.version}}
        )
        response.metadata["signature_def"].Pack(
            get_model_metadata_pb2.SignatureDefMap(signature_def=servable.model.signatures)
        )
        return response
