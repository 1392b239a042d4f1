"""The taxi recipe's tf.Transform function. A feature's name begins with its group."""

import math

import tensorflow as tf
import tensorflow_transform as tft

from molbeam.learning.network import Features
from molbeam.learning.transform import within_training_range
from molbeam.recipes.taxi.columns import COORDINATES, DAY_SPELLINGS

# The network coarsens these to --buckets, so that tuning that number needs no new preprocessing.
QUANTILES = 240
STREET_GRID = math.radians(29)
_MIDTOWN = (-73.98, 40.755)
_KM_PER_DEGREE = (111.2 * math.cos(math.radians(_MIDTOWN[1])), 111.2)
_AIRPORTS = {"JFK": (-73.7822, 40.6441), "LGA": (-73.8726, 40.7742), "EWR": (-74.1790, 40.6910)}
_FARE_RISE = (2012, 9)


def _kilometres(longitude: tf.Tensor | float, latitude: tf.Tensor | float) -> tuple[tf.Tensor, tf.Tensor]:
    return (longitude - _MIDTOWN[0]) * _KM_PER_DEGREE[0], (latitude - _MIDTOWN[1]) * _KM_PER_DEGREE[1]


def _on_grid(east: tf.Tensor, north: tf.Tensor) -> list[tf.Tensor]:
    """Across town and uptown."""
    cosine, sine = math.cos(STREET_GRID), math.sin(STREET_GRID)
    return [east * cosine - north * sine, east * sine + north * cosine]


def _length(east: tf.Tensor, north: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.square(east) + tf.square(north))


def _tamed(kilometres: tf.Tensor) -> tf.Tensor:
    """A few trips have coordinates hundreds of kilometres off, and must not set the scale."""
    return tf.clip_by_value(kilometres, -40.0, 40.0)


def _day_number(names: tf.Tensor) -> tf.Tensor:
    """From 0 for Monday; -1 for what is no day."""
    word = tf.strings.regex_replace(tf.strings.lower(tf.strings.strip(names)), r"\.$", "")
    matches = tf.cast(tf.equal(word[:, None], list(DAY_SPELLINGS)), tf.int64)
    return tf.reduce_sum(matches * [number + 1 for number in DAY_SPELLINGS.values()], 1) - 1


def _numbers(inputs: Features, day: tf.Tensor) -> dict[str, tf.Tensor]:
    ends = [_kilometres(inputs[f"{end}lon"], inputs[f"{end}lat"]) for end in ("pickup", "dropoff")]
    londiff, latdiff = (_tamed(ends[1][axis] - ends[0][axis]) for axis in (0, 1))
    euclidean, (across, along) = _length(londiff, latdiff), _on_grid(londiff, latdiff)
    angle = tf.cast(inputs["hourofday"], tf.float32) * (2 * math.pi / 24)
    numbers = {
        "trip/londiff": londiff,
        "trip/latdiff": latdiff,
        "trip/euclidean": euclidean,
        "trip/log_euclidean": tf.math.log(euclidean + 0.05),
        "trip/passengers": tf.clip_by_value(inputs["passengers"], 0.0, 9.0),
        "grid/across": tf.math.log1p(tf.abs(across)),
        "grid/along": tf.math.log1p(tf.abs(along)),
        "grid/distance": tf.abs(across) + tf.abs(along),
        "grid/heading_across": across / (euclidean + 0.05),
        "grid/heading_along": along / (euclidean + 0.05),
        "clock/sine": tf.sin(angle),
        "clock/cosine": tf.cos(angle),
        "clock/weekend": tf.cast(day >= 5, tf.float32),
    }
    for end, (east, north) in zip(("pickup", "dropoff"), ends, strict=True):
        for axis, position in enumerate(_on_grid(east, north)):
            numbers[f"place/{end}_{axis}"] = tf.asinh(_tamed(position) / 2)
        for name, airport in _AIRPORTS.items():
            airport_east, airport_north = _kilometres(*airport)
            numbers[f"airports/{end}_{name}"] = tf.math.log1p(
                _tamed(_length(east - airport_east, north - airport_north))
            )
    return numbers


def _dates(inputs: Features) -> tuple[Features, tf.Tensor]:
    """The date's features, all zero without one, and whether it is one that training covered."""
    year, month = inputs["year"], inputs["month"]
    is_dated, months = year != 0, tf.cast((year - _FARE_RISE[0]) * 12 + month - _FARE_RISE[1], tf.float32)
    latest, earliest = tf.unstack(
        tft.max(tf.where(is_dated[:, None], tf.stack([months, -months], 1), -1e4), reduce_instance_dims=False) * [1, -1]
    )
    covered = (earliest <= months) & (months <= latest) & (month >= 1) & (month <= 12)
    nearest = tf.minimum(tf.maximum(months, earliest), latest)  # a trend is not carried past the data
    season = tf.cast(month, tf.float32) * (2 * math.pi / 12)
    parts = tf.stack(
        [tf.ones_like(nearest), nearest / 30, tf.sign(nearest + 0.5), tf.sin(season) / 2, tf.cos(season) / 2], 1
    )
    return {"date": tf.where(is_dated[:, None], parts, 0.0)}, ~is_dated | covered


def preprocess(inputs: Features) -> Features:
    day, hour = _day_number(inputs["dayofweek"]), inputs["hourofday"]
    numbers = _numbers(inputs, day)
    scaled = tf.unstack(tft.scale_to_z_score(tf.stack(list(numbers.values()), 1), elementwise=True), axis=1)
    groups: dict[str, list[tf.Tensor]] = {}
    for name, column in zip(numbers, scaled, strict=True):
        groups.setdefault(name.partition("/")[0], []).append(column)
    # Quantiles, because an even grid over the filter's box puts nearly every trip in one cell.
    coordinates = tf.stack([inputs[name] for name in COORDINATES], 1)
    boundaries = tft.quantiles(coordinates, QUANTILES, epsilon=0.001, reduce_instance_dims=False)
    ranks = tf.transpose(tf.searchsorted(boundaries, tf.transpose(coordinates), side="right"))
    dates, is_covered = _dates(inputs)
    is_usual = within_training_range([coordinates, inputs["passengers"]]) & (day >= 0) & (hour >= 0) & (hour < 24)
    return {
        **{group: tf.stack(columns, 1) for group, columns in groups.items()},
        **dates,
        "quantiles": tf.reshape(ranks, [-1, len(COORDINATES)]),
        "day_x_hour": tf.maximum(day, 0) * 24 + tf.clip_by_value(hour, 0, 23),
        "in_domain": is_usual & is_covered,
    }
