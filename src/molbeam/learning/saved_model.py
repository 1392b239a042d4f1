"""A SavedModel in a session, as TF Serving runs it: only the graph counts, and no Python code of the model's."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow_serving.apis import prediction_log_pb2

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"


class LoadedModel:
    """Loading fails if a warm-up request does."""

    def __init__(self, folder: Path) -> None:
        self._callables: dict[tuple[str, ...], Callable[..., list[NDArray[Any]]]] = {}
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with self._session.graph.as_default():
            self.signatures = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder)).signature_def
        if (folder / WARM_UP_FILE).exists():
            for record in tf.compat.v1.io.tf_record_iterator(str(folder / WARM_UP_FILE)):
                request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
                inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
                self.run(request.model_spec.signature_name, inputs)

    def run(self, signature: str, inputs: Mapping[str, Any], outputs: Sequence[str] = ()) -> dict[str, NDArray[Any]]:
        definition = self.signatures[signature]
        outputs = sorted(outputs or definition.outputs)
        if (key := (signature, *outputs)) not in self._callables:
            # Unlike `Session.run`, and like TF Serving, a callable leaves shapes for the graph's own ops to judge.
            feeds = [definition.inputs[name].name for name in sorted(definition.inputs)]
            options = CallableOptions(feed=feeds, fetch=[definition.outputs[name].name for name in outputs])
            self._callables[key] = self._session._make_callable_from_options(options)
        values = (
            np.asarray(inputs[name], tf.as_dtype(definition.inputs[name].dtype).as_numpy_dtype)
            for name in sorted(definition.inputs)
        )
        return dict(zip(outputs, self._callables[key](*values), strict=True))
