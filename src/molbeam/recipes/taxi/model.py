"""The taxi recipe's wide-and-deep network."""

from collections.abc import Collection, Sequence

import tensorflow as tf

from molbeam.learning.network import Estimate, Features, Members, Network, ensemble_estimate, ensemble_loss
from molbeam.recipes.taxi.features import QUANTILES

NUMERIC_GROUPS = ("trip", "grid", "place", "airports", "clock")
EMBEDDING_WIDTH = 4
MEMBERS = 4
KNEE = 0.3
MOST_ROUTES = 20_011  # pickup × dropoff is hashed into this many rows
# Most rows see few trips, so the tables learn more slowly than the layers do.
WIDE_SCALE, EMBEDDING_SCALE, ROUTE_SCALE = 0.03, 0.3, 0.1


class WideAndDeep(Network):
    """The wide part takes the crosses; the deep part takes their embeddings and the numbers."""

    def __init__(self, hidden_units: Sequence[int], buckets: int, without: Collection[str] = ()) -> None:
        super().__init__()
        self._hidden_units, self._buckets = tuple(hidden_units), buckets
        self._groups, self._uses_crosses = (
            [group for group in NUMERIC_GROUPS if group not in without],
            "crosses" not in without,
        )
        sizes = [buckets**2, buckets**2, min(buckets**4, MOST_ROUTES), 7 * 24]
        self._routes = sizes[2]
        # Column 0 of each cross's table is the wide part's weight, and the rest its embedding.
        self._tables = [tf.Variable(tf.zeros([size * (1 + EMBEDDING_WIDTH)])) for size in sizes]
        self._deep: Members | None = None

    def prepare(self, features: Features) -> Features:
        pickup_lon, pickup_lat, dropoff_lon, dropoff_lat = tf.unstack(
            features["quantiles"] * self._buckets // QUANTILES, axis=1
        )
        pickup, dropoff = pickup_lon * self._buckets + pickup_lat, dropoff_lon * self._buckets + dropoff_lat
        return {
            "numbers": tf.concat([features[group] for group in self._groups], 1),
            "date": features["date"],
            "crosses": tf.stack(
                [pickup, dropoff, (pickup * self._buckets**2 + dropoff) % self._routes, features["day_x_hour"]], 1
            ),
        }

    def _outputs(self, prepared: Features, date: tf.Tensor) -> tf.Tensor:
        rows = [
            scale * tf.gather(tf.reshape(table, [-1, 1 + EMBEDDING_WIDTH]), cross) * float(self._uses_crosses)
            for table, cross, scale in zip(
                self._tables, tf.unstack(prepared["crosses"], axis=1), (1, 1, ROUTE_SCALE, 1), strict=True
            )
        ]
        wide = WIDE_SCALE * tf.add_n([row[:, :1] for row in rows])
        inputs = tf.concat([prepared["numbers"], date, *(EMBEDDING_SCALE * row[:, 1:] for row in rows)], 1)
        if self._deep is None:
            self._deep = Members(MEMBERS, inputs.shape[1], self._hidden_units, 2)
        return self._deep(inputs) + wide * [1.0, 0.0]

    def __call__(self, prepared: Features) -> Estimate:
        return ensemble_estimate(self._outputs(prepared, prepared["date"]))

    def loss(self, prepared: Features, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # Every third trip of a shuffled batch has its date hidden, which trains the answer for callers who give none.
        is_shown = tf.cast(tf.range(tf.shape(label)[0]) % 3 > 0, tf.float32)
        outputs = self._outputs(prepared, prepared["date"] * is_shown[:, None])
        return tf.reduce_mean(ensemble_loss(outputs, label, KNEE)), ensemble_estimate(outputs).value
