"""A recipe's tf.Transform function, with the domain check added, and its fitted form."""

from collections.abc import Callable, Sequence

import tensorflow as tf
import tensorflow_transform as tft

from molbeam.errors import UserError
from molbeam.learning.examples import EXTRAS
from molbeam.learning.network import Features
from molbeam.records import Input

TRANSFORM_FOLDER = "transform"


def within_training_range(columns: Sequence[tf.Tensor]) -> tf.Tensor:
    """Whether each record's numbers all lie between the least and the greatest seen in training."""
    flat = [tf.reshape(tf.cast(column, tf.float32), [-1, column.shape[1:].num_elements()]) for column in columns]
    values = tf.concat(flat, 1)
    highest = tft.max(tf.concat([values, -values], 1), reduce_instance_dims=False)
    return tf.reduce_all(tf.concat([values, -values], 1) <= highest, 1)


def with_domain_check(preprocessing_fn: Callable[[Features], Features]) -> Callable[[Features], Features]:
    def complete(inputs: Features) -> Features:
        outputs = dict(preprocessing_fn(dict(inputs)))
        if reserved := sorted((set(EXTRAS) - {"in_domain"}) & set(outputs)):
            raise UserError(f"preprocessing_fn may not return {', '.join(reserved)}. Give the feature another name.")
        if "in_domain" not in outputs:
            numbers = [inputs[name] for name in sorted(inputs) if inputs[name].dtype != tf.string]
            checks = [within_training_range(numbers)] if numbers else []
            checks += [
                tft.compute_and_apply_vocabulary(text) >= 0 for text in inputs.values() if text.dtype == tf.string
            ]
            outputs["in_domain"] = tf.reduce_all(tf.stack(checks, 1), 1)
        return {name: _storable(output) for name, output in outputs.items()}

    return complete


def _storable(output: tf.Tensor) -> tf.Tensor:
    """A tf.Example holds only float32, int64 and bytes."""
    return (
        output if output.dtype == tf.string else tf.cast(output, tf.float32 if output.dtype.is_floating else tf.int64)
    )


def tensor_spec(raw: Input) -> tf.TensorSpec:
    return tf.TensorSpec([None, *raw.shape], raw.dtype, name=raw.name)


def load_layer(folder: str) -> Callable[[Features], Features]:
    return tft.TFTransformOutput(folder).transform_features_layer()


def apply_layer(
    layer: Callable[[Features], Features], inputs: Sequence[Input], raw: Features
) -> tuple[Features, tf.Tensor]:
    """What the network sees of a batch of raw inputs, and whether the transform finds each record in the domain."""
    ragged = {spec.name: raw[spec.name] for spec in inputs if spec.is_ragged}
    features = dict(layer({name: tensor for name, tensor in raw.items() if name not in ragged}))
    in_domain = features.pop("in_domain") > 0
    return features | ragged, in_domain
