"""The SavedModel: raw inputs, then the transform, the network and the interval, all in one graph."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from molbeam import records
from molbeam.learning.examples import LabelScale, join
from molbeam.learning.network import Estimate, Features
from molbeam.learning.saved_model import WARM_UP_FILE
from molbeam.learning.training import Fit
from molbeam.learning.transform import apply_layer, load_layer, tensor_spec
from molbeam.recipes import Input, Recipe


def answer(estimate: Estimate, factor: Any, scale: LabelScale) -> dict[str, tf.Tensor]:
    """What a signature returns, in the label's own units."""
    half_width, prediction = factor * estimate.spread, scale.restore(estimate.value)
    return {
        "prediction": prediction,
        "lower": scale.restore(estimate.value - half_width),
        "upper": scale.restore(estimate.value + half_width),
        "in_domain": estimate.familiar & tf.math.is_finite(prediction),
    }


def _absent(raw: Input, count: tf.Tensor) -> tf.Tensor:
    return tf.zeros([count, *(size or 1 for size in raw.shape)], raw.dtype)


class ServingGraph:
    def __init__(self, recipe: Recipe, fit: Fit, transform_folder: str, scale: LabelScale) -> None:
        self._recipe, self._scale, self._signatures = recipe, scale, fit.signatures
        # Only the weights are tracked. Tracking the layers would save traces of each that nothing calls.
        self._root = tf.Module()
        self._root.transform = transform = load_layer(transform_folder)
        self._root.weights = list(fit.network.variables)
        specs = {raw.name: tensor_spec(raw) for raw in recipe.inputs}

        @tf.function(autograph=False, input_signature=[specs])
        def estimate(inputs: Features) -> Estimate:
            features, in_domain = apply_layer(transform, recipe.inputs, inputs)
            result = fit.network(fit.network.prepare(features))
            return result._replace(familiar=result.familiar & in_domain)

        self._estimate = estimate

    def _inputs(self, signature: str) -> list[Input]:
        return self._recipe.inputs_named(self._signatures[signature])

    def _call(self, given: Mapping[str, Any]) -> Estimate:
        count = tf.shape(next(iter(given.values())))[0]
        return self._estimate({raw.name: given.get(raw.name, _absent(raw, count)) for raw in self._recipe.inputs})

    def estimate(self, signature: str, table: pa.Table) -> Estimate:
        inputs = self._inputs(signature)
        return join([self._call(records.tensors(batch, inputs)) for batch in records.batches(table, inputs)])

    def save(self, folder: Path, factors: Mapping[str, float], examples: Mapping[str, pa.Table]) -> None:
        """`examples` has a few records for each signature, which become the warm-up requests."""
        identifier = {"ID": tf.TensorSpec([None], tf.string, name="ID")}
        about = orjson.dumps(
            {
                "recipe": self._recipe.name,
                "label": self._recipe.label,
                "settings": self._recipe.settings.within("reading"),
            }
        )

        def traced(function: Callable[..., Features], specs: Mapping[str, tf.TensorSpec]) -> Any:
            return tf.function(function, autograph=False).get_concrete_function(**specs)

        def signature(name: str, extra: Mapping[str, tf.TensorSpec]) -> Any:
            def serve(**given: tf.Tensor) -> Features:
                passed = {key: tf.identity(given.pop(key)) for key in extra}
                return answer(self._call(given), factors[name], self._scale) | passed

            return traced(serve, {raw.name: tensor_spec(raw) for raw in self._inputs(name)} | dict(extra))

        signatures = {name: signature(name, {}) for name in self._signatures}
        signatures["keyed"] = signature("serving_default", identifier)
        signatures["about"] = traced(lambda ID: {"about": tf.fill(tf.shape(ID), about)}, identifier)
        options = tf.saved_model.SaveOptions(namespace_whitelist=[], experimental_custom_gradients=False)
        tf.saved_model.save(self._root, str(folder), signatures, options)
        self._write_warm_up(folder / WARM_UP_FILE, examples)

    def _write_warm_up(self, path: Path, examples: Mapping[str, pa.Table]) -> None:
        path.parent.mkdir()
        with tf.io.TFRecordWriter(str(path)) as writer:
            for signature, table in examples.items():
                writer.write(_request_log(signature, table, self._inputs(signature)))


def _request_log(signature: str, table: pa.Table, inputs: Sequence[Input]) -> bytes:
    log = prediction_log_pb2.PredictionLog()
    log.predict_log.request.model_spec.signature_name = signature
    for name, tensor in records.tensors(table, inputs).items():
        log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(tensor))
    return log.SerializeToString(deterministic=True)
