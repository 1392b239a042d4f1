"""TF Serving's PredictionService and ModelService."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

from molbeam import limits
from molbeam_serving.embedded.models import Code, Models, ServingError

_THREADS = 8
_TYPED_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "int32": "int_val",
    "int64": "int64_val",
    "bool": "bool_val",
    "string": "string_val",
}


def _answering(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any, grpc.ServicerContext], Any]:
    @functools.wraps(method)
    def handle(self: Any, request: Any, context: grpc.ServicerContext) -> Any:
        try:
            return method(self, request)
        except ServingError as error:
            context.abort(error.code, str(error))

    return handle


def decode_inputs(request: predict_pb2.PredictRequest, expected: Any) -> dict[str, NDArray[Any]]:
    if set(request.inputs) != set(expected):
        raise ServingError(f"The inputs are {sorted(request.inputs)}, but the signature takes {sorted(expected)}.")
    shapes = [[dimension.size for dimension in tensor.tensor_shape.dim] for tensor in request.inputs.values()]
    # A tensor may give one value for a shape of any size, so the message's own size bounds nothing.
    if sum(math.prod(max(size, 1) for size in shape[:64]) for shape in shapes) > limits.REQUEST_VALUES:
        raise ServingError(
            f"The request is over the limit of {limits.REQUEST_VALUES:,} values.", Code.RESOURCE_EXHAUSTED
        )
    decoded = {}
    for (name, tensor), shape in zip(request.inputs.items(), shapes, strict=True):
        if tensor.dtype != expected[name].dtype:
            raise ServingError(f"Input {name} must be {tf.as_dtype(expected[name].dtype).name}.")
        try:
            if min(shape, default=0) < 0 or (tensor.dtype == tf.string and tensor.tensor_content):
                raise ValueError
            decoded[name] = tf.make_ndarray(tensor)
        except (ValueError, TypeError):
            raise ServingError(f"tensor parsing error: {name}") from None
    return decoded


def predict(models: Models, request: predict_pb2.PredictRequest) -> predict_pb2.PredictResponse:
    servable, name = models.find(request.model_spec), request.model_spec.signature_name or "serving_default"
    signature, wanted = servable.signature(name, Code.FAILED_PRECONDITION), list(request.output_filter)
    inputs = decode_inputs(request, signature.inputs)
    if len(set(wanted) & set(signature.outputs)) < len(wanted):
        raise ServingError(f"output_filter must name distinct outputs among {sorted(signature.outputs)}.")
    spec = {"name": servable.name, "version": {"value": servable.version}, "signature_name": name}
    response = predict_pb2.PredictResponse(model_spec=spec)
    for output, values in servable.run(name, inputs, wanted).items():
        tensor, dtype = response.outputs[output], tf.as_dtype(signature.outputs[output].dtype)
        tensor.dtype = dtype.as_datatype_enum
        tensor.tensor_shape.CopyFrom(tf.TensorShape(np.shape(values)).as_proto())
        getattr(tensor, _TYPED_FIELDS[dtype.name]).extend(np.ravel(values).tolist())
    return response


class _Predictions(prediction_service_pb2_grpc.PredictionServiceServicer):
    def __init__(self, models: Models) -> None:
        self._models = models

    @_answering
    def Predict(self, request: predict_pb2.PredictRequest) -> predict_pb2.PredictResponse:
        return predict(self._models, request)

    @_answering
    def GetModelMetadata(self, request: Any) -> Any:
        if set(request.metadata_field) != {"signature_def"}:
            raise ServingError("metadata_field must be signature_def.")
        return self._models.metadata(request.model_spec)


class _Status(model_service_pb2_grpc.ModelServiceServicer):
    def __init__(self, models: Models) -> None:
        self._models = models

    @_answering
    def GetModelStatus(self, request: Any) -> Any:
        return self._models.status(request.model_spec)


def start(models: Models, host: str, port: int) -> tuple[grpc.Server, int]:
    options = [("grpc.max_receive_message_length", limits.REQUEST_BYTES), ("grpc.so_reuseport", 0)]
    server = grpc.server(ThreadPoolExecutor(_THREADS), options=options)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(_Predictions(models), server)
    model_service_pb2_grpc.add_ModelServiceServicer_to_server(_Status(models), server)
    port = server.add_insecure_port(f"{host}:{port}")
    server.start()
    return server, port
