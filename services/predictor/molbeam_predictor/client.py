"""Calls to one version of one model over TF Serving's gRPC API, with deadlines and bounded retries."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import grpc
import numpy as np
import tenacity
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow_serving.apis import get_model_metadata_pb2, predict_pb2, prediction_service_pb2_grpc

from molbeam.console import log
from molbeam.errors import UnavailableError, UserError, VersionWithdrawnError

CALL_SECONDS = 30.0
OUTAGE_SECONDS = 120.0

Code = grpc.StatusCode
_PASSING = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED, Code.CANCELLED, Code.ABORTED)
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", 256 << 20),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),
]


class ModelClient:
    def __init__(self, address: str, name: str, version: int) -> None:
        self._address, self._spec = address, {"name": name, "version": {"value": version}}
        self._what = f"{name} version {version}"
        self._stub = prediction_service_pb2_grpc.PredictionServiceStub(grpc.insecure_channel(address, _CHANNEL_OPTIONS))

    def wait_until_served(self, seconds: float, is_still_live: Callable[[], bool]) -> None:
        request = get_model_metadata_pb2.GetModelMetadataRequest(
            model_spec=self._spec, metadata_field=["signature_def"]
        )
        deadline, announced = time.monotonic() + seconds, False
        while True:
            try:
                self._stub.GetModelMetadata(request, timeout=5)
                return
            except grpc.RpcError as error:
                code = error.code()
            if not is_still_live():
                raise VersionWithdrawnError(f"{self._what} is no longer live.")
            if time.monotonic() > deadline:
                if code == Code.NOT_FOUND:
                    raise UnavailableError(
                        f"The server at {self._address} does not have {self._what}. "
                        "Check that its model sync reads this store."
                    )
                raise UnavailableError(
                    f"No model server answers at {self._address} ({code.name}). "
                    "--server takes the gRPC port, usually 8500."
                )
            if not announced:
                announced = True
                log.info("predict: waiting for %s to serve %s", self._address, self._what)
            time.sleep(0.5)

    def predict(self, signature: str, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        request = predict_pb2.PredictRequest(model_spec=self._spec | {"signature_name": signature})
        for name, values in inputs.items():
            request.inputs[name].CopyFrom(_tensor(values))
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, grpc.RpcError) and error.code() in _PASSING
            ),
            wait=tenacity.wait_random_exponential(0.2, max=2),
            stop=tenacity.stop_after_delay(OUTAGE_SECONDS),
            reraise=True,
        )
        try:
            response = retrying(self._stub.Predict, request, timeout=CALL_SECONDS)
        except grpc.RpcError as error:
            if error.code() == Code.NOT_FOUND:
                raise VersionWithdrawnError(f"The server at {self._address} no longer has {self._what}.") from None
            if error.code() in _PASSING:
                raise UnavailableError(
                    f"The server at {self._address} stopped answering ({error.code().name}). Run again once it is back."
                ) from None
            raise UserError(f"The server refused a request for {self._what}: {error.details()}") from None
        return {name: tf.make_ndarray(tensor) for name, tensor in response.outputs.items()}


def _tensor(values: NDArray[Any]) -> Any:
    if values.dtype != np.object_:
        return tf.make_tensor_proto(values)
    tensor = tf.make_tensor_proto([], tf.string)  # given the strings, it would inspect each several times
    tensor.tensor_shape.CopyFrom(tf.TensorShape(values.shape).as_proto())
    tensor.string_val.extend(map(str.encode, values.ravel()))
    return tensor
