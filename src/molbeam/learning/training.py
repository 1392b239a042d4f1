"""The training loop that every recipe uses: seeded, resumable, with early stopping."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray
from pydantic import BaseModel

from molbeam.console import log, progress
from molbeam.errors import UserError
from molbeam.learning.examples import Examples, join
from molbeam.learning.network import Estimate, Network
from molbeam.learning.optimizer import STEPS_PER_BASIS, Soap
from molbeam.records import text_key
from molbeam.settings import Settings

CHECKPOINT_SECONDS = 15.0
VALIDATION_EXAMPLES = 10_000
_WARM_UP_STEPS = 100
_FEWEST_STEPS_PER_CHECK = 50

Arrays = list[NDArray[Any]]


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.01

    @classmethod
    def for_size(
        cls, examples: int, settings: Settings, *, visits: int, batch_size: int, most_epochs: int, **rest: float
    ) -> "Schedule":
        """Aims at `visits` examples in all, with at least three passes. What the user has set comes first.

        Budgets are counted in examples, never in seconds, so that a busy machine trains the same model.
        """
        return cls(
            epochs=settings.epochs or min(most_epochs, max(3, round(visits / examples))),
            batch_size=settings.batch_size or min(batch_size, max(8, examples // 8)),
            learning_rate=settings.learning_rate or rest.get("learning_rate", 0.005),
            weight_decay=rest.get("weight_decay", cls.weight_decay),
        )


@dataclass(frozen=True)
class OutOfFold:
    """An estimate for each of some examples, from a model that did not learn from it."""

    rows: NDArray[np.int64]  # places among all examples: train, then eval, then test
    fold: NDArray[np.int64]
    estimate: Estimate


@dataclass(frozen=True)
class Fit:
    network: Network
    signatures: Mapping[str, Sequence[str]]
    out_of_fold: OutOfFold | None = None


class CurvePoint(BaseModel):
    """Mean absolute errors on the standardised scale."""

    epoch: float
    train: float
    validation: float | None


class Position(BaseModel):
    """Where a stage stands. With the variables, it is all that resuming needs."""

    step: int = 0
    end: int
    peak: float = 1.0  # the learning rate falls in a straight line from here, at `peak_step`, to zero at `end`
    peak_step: int = 0
    best_error: float | None = None
    best_step: int = 0
    summed_error: float = 0.0
    curve: list[CurvePoint] = []

    def rate(self) -> float:
        return self.peak * (self.end - self.step) / (self.end - self.peak_step)


class Checkpoints(Protocol):
    def load(self, stage: str) -> tuple[Position, Arrays] | None: ...

    def save(self, stage: str, position: Position, arrays: Arrays) -> None: ...


class _Compiled:
    """A network's traced steps. Tracing takes seconds, so stages of one design share them and swap weights."""

    def __init__(self, network: Network, examples: Examples, weight_decay: float) -> None:
        self.network, self.weights = network, network.trainable_variables
        self.optimizer = Soap(self.weights, weight_decay)
        self.variables = [*self.weights, *self.optimizer.variables]
        self.fresh_optimizer = _values(self.optimizer.variables)

        @tf.function(autograph=False, input_signature=[tf.TensorSpec([None], tf.string)])
        def prepare(serialized: tf.Tensor) -> tuple[Any, tf.Tensor]:
            features, extras = examples.parse(serialized)
            return network.prepare(features), extras["label"]

        @tf.function(autograph=False)
        def step(batches: tf.data.Iterator, rate: tf.Tensor) -> tf.Tensor:
            prepared, label = next(batches)
            with tf.GradientTape() as tape:
                loss, value = network.loss(prepared, label)
            self.optimizer.apply(tape.gradient(loss, self.weights), self.weights, rate)
            return tf.reduce_mean(tf.abs(value - label))

        spec = examples.serialized(1).map(prepare).element_spec[0]
        self.prepare, self.step = prepare, step
        self.estimate = tf.function(network.__call__, autograph=False, input_signature=[spec])

    def prepared(self, examples: Examples) -> tf.data.Dataset:
        return examples.serialized(256).map(self.prepare)


def _values(variables: Sequence[tf.Variable]) -> Arrays:
    return [variable.numpy() for variable in variables]


def _assign(variables: Sequence[tf.Variable], arrays: Arrays) -> None:
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)


@dataclass
class Training:
    """What a recipe's `fit` works with."""

    settings: Settings
    splits: Mapping[str, Examples]  # `train` and `eval`; when cross-validating, `all`
    checkpoints: Checkpoints | None = None
    on_check: Callable[[str, CurvePoint], None] | None = None
    notes: list[str] = field(default_factory=list)
    curves: dict[str, list[CurvePoint]] = field(default_factory=dict)
    _compiled: dict[Any, _Compiled] = field(default_factory=dict)
    _designs: dict[int, _Compiled] = field(default_factory=dict)

    @property
    def cross_validated(self) -> bool:
        return "all" in self.splits

    def examples(self, split: str) -> Examples:
        return self.splits[split]

    def note(self, text: str) -> None:
        """Tells the user of a choice, now and in the model's manifest and report."""
        log.info("train: %s", text)
        self.notes.append(text)

    def train(
        self,
        stage: str,
        build: Callable[[], Network],
        examples: Examples,
        schedule: Schedule,
        validation: Examples | None = None,
    ) -> Network:
        """A new network from `build`, trained. With `validation` it stops early and keeps its best weights."""
        seed = (self.settings.seed + text_key(stage)) % (2**31 - 2) + 1
        features, _ = examples.parse(next(iter(examples.serialized(2))))

        def built() -> Network:
            tf_keras.utils.set_random_seed(seed)
            network = build()
            network(network.prepare(features))
            return network

        network, design = built(), (build, schedule.weight_decay)
        if design not in self._compiled:
            self._compiled[design] = _Compiled(built(), examples, schedule.weight_decay)
        compiled = self._designs[id(network)] = self._compiled[design]
        _assign(compiled.variables, [*_values(network.trainable_variables), *compiled.fresh_optimizer])
        _assign(network.trainable_variables, self._run(stage, compiled, examples, schedule, validation, seed))
        return network

    def estimate(self, network: Network, examples: Examples) -> Estimate:
        """NumPy arrays from a network that `train` returned."""
        compiled = self._designs[id(network)]
        _assign(compiled.weights, _values(network.trainable_variables))
        return join([compiled.estimate(prepared) for prepared, _ in compiled.prepared(examples)])

    def _run(
        self,
        stage: str,
        compiled: _Compiled,
        examples: Examples,
        schedule: Schedule,
        validation: Examples | None,
        seed: int,
    ) -> Arrays:
        per_epoch = examples.count / schedule.batch_size
        planned = math.ceil(schedule.epochs * per_epoch)
        per_check = max(_FEWEST_STEPS_PER_CHECK, planned // 40)
        position, best = Position(end=planned), _values(compiled.weights)
        if saved := self.checkpoints.load(stage) if self.checkpoints else None:
            position, best = saved[0], saved[1][len(compiled.variables) :]
            _assign(compiled.variables, saved[1][: len(compiled.variables)])
            log.info("train: resuming %s at step %d of %d", stage, position.step, position.end)
        self.curves[stage] = position.curve
        if position.step == position.end:
            return best
        held_out = list(compiled.prepared(validation.sample(VALIDATION_EXAMPLES))) if validation else []
        batches = iter(examples.shuffled(schedule.batch_size, seed, position.step).map(compiled.prepare).prefetch(4))
        last_saved, note = time.monotonic(), ""
        with progress(f"train: {stage}", planned - position.step) as advance:
            while position.step < position.end:
                warmth = min(1.0, (position.step + 1) / min(_WARM_UP_STEPS, planned / 5))
                rate = np.float32(schedule.learning_rate * warmth * position.rate())
                position.summed_error += float(compiled.step(batches, rate))
                position.step += 1
                if position.step % STEPS_PER_BASIS == 1:
                    if not math.isfinite(position.summed_error):
                        raise UserError("Training diverged. Lower --learning-rate, or look for extreme input values.")
                    compiled.optimizer.refresh_bases()
                if position.step % per_check == 0 or position.step == position.end:
                    point = _check(compiled, position, held_out, per_check, per_epoch)
                    best = _values(compiled.weights) if position.best_step == position.step else best
                    kind, error = ("eval", point.validation) if point.validation else ("training", point.train)
                    note = f"epoch {point.epoch:.0f}, {kind} MAE {error * examples.scale.deviation:.4g}"
                    if self.on_check:
                        self.on_check(stage, point)
                if self.checkpoints and (
                    position.step == position.end or time.monotonic() - last_saved > CHECKPOINT_SECONDS
                ):
                    self.checkpoints.save(stage, position, [*_values(compiled.variables), *best])
                    last_saved = time.monotonic()
                advance(1, note)
        return best


def _check(
    compiled: _Compiled, position: Position, held_out: list[Any], per_check: int, per_epoch: float
) -> CurvePoint:
    """Scores the current weights, and brings the end forward once they have stopped improving."""
    errors = np.concatenate([np.zeros(0), *(compiled.estimate(prepared).value - label for prepared, label in held_out)])
    point = CurvePoint(
        epoch=position.step / per_epoch,
        train=position.summed_error / ((position.step - 1) % per_check + 1),
        validation=float(np.abs(errors).mean()) if held_out else None,
    )
    position.curve.append(point)
    position.summed_error = 0.0
    if point.validation is None or position.best_error is None or point.validation < position.best_error:
        position.best_error, position.best_step = point.validation, position.step
    elif position.step - position.best_step >= 10 * per_check and (end := position.step + 4 * per_check) < position.end:
        # A short fall to zero settles the weights, which stopping dead at a high rate would not.
        position.peak, position.peak_step, position.end = position.rate(), position.step, end
    return point
