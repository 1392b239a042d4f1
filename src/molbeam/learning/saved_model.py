"""A SavedModel in a session, as TF Serving runs it: only the graph counts, and no Python code of the model's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray
from tensorflow_serving.apis import prediction_log_pb2

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"


class LoadedModel:
    """Loading fails if a warm-up request does."""

    def __init__(self, folder: Path) -> None:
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
        feeds = {definition.inputs[name].name: value for name, value in inputs.items()}
        return self._session.run({name: definition.outputs[name].name for name in outputs or definition.outputs}, feeds)
