"""Rows of any taxi file as the seven raw inputs, the date, and the label."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from molbeam.formats.table.dates import parse_times
from molbeam.formats.table.rows import Rows
from molbeam.recipes.tabular import input_column
from molbeam.recipes.taxi.columns import COORDINATES, DAY_SPELLINGS, DAYS, RULES
from molbeam.records import Input, column_keys, mix, reason_where

SAMPLING_PRIME = 2**31 - 1
SAMPLING_FACTOR = 48271


def sampling_hash(seconds: NDArray[np.int64]) -> NDArray[np.int64]:
    """Unrelated to the split's hash, and plain enough for SQL, so that BigQuery keeps the very same trips."""
    root = (np.abs(seconds) % SAMPLING_PRIME * SAMPLING_FACTOR + 11) % SAMPLING_PRIME
    return root * root % SAMPLING_PRIME


def _pickup_times(rows: Rows, roles: dict[str, str]) -> tuple[pa.Array, pa.Array]:
    """The times, and why each is unusable. A file may give the day and hour alone."""
    if "time" in roles:
        texts, times = rows.values(roles["time"]), rows.times(roles["time"])
    elif "key" in roles:  # the nine-column form's key is the time, run together with coordinates
        texts = rows.texts(roles["key"])
        times = parse_times(pc.utf8_slice_codeunits(texts, 0, len("2000-01-01 00:00:00")), rows.layout.date_order)
    else:
        texts, times = pa.nulls(len(rows), pa.string()), pa.nulls(len(rows), pa.timestamp("s"))
    if not times.null_count or ("time" not in roles and {"dayofweek", "hourofday"} <= set(roles)):
        return times, pa.nulls(len(rows), pa.string())
    shown = pc.utf8_slice_codeunits(texts.cast(pa.string()).fill_null(""), 0, 40)
    return times, reason_where(
        pc.is_null(times), pc.binary_join_element_wise("pickup time is not a date and time", shown, ": ")
    )


def _day_names(texts: pa.Array) -> pa.Array:
    """One spelling for each day. What is no day stays as it is, and is out of the model's domain."""
    known = pc.index_in(pc.utf8_rtrim(pc.utf8_lower(texts), "."), pa.array(list(DAY_SPELLINGS)))
    return pc.coalesce(pa.array([DAYS[number] for number in DAY_SPELLINGS.values()]).take(known), texts, "")


def read_inputs(rows: Rows, roles: dict[str, str]) -> dict[str, Any]:
    """With `error` and `time`."""
    times, time_problem = _pickup_times(rows, roles)
    parsed = {role: input_column(rows, roles[role], Input(role)) for role in (*COORDINATES, "passengers")}
    day, hour = pa.array(DAYS).take(pc.day_of_week(times)), pc.hour(times)
    if "time" not in roles and {"dayofweek", "hourofday"} <= set(roles):
        day = _day_names(rows.texts(roles["dayofweek"]))
        hour, hour_problem = input_column(rows, roles["hourofday"], Input("hourofday", "int64"))
        time_problem = hour_problem
    columns = {role: values for role, (values, _) in parsed.items()}
    error = pc.coalesce(rows.errors, time_problem, *(problem for _, problem in parsed.values()))
    return columns | {
        "dayofweek": day,
        "hourofday": hour,
        "year": pc.year(times),
        "month": pc.month(times),
        "time": times,
        "error": error,
    }


def read_training(
    rows: Rows, roles: dict[str, str], inputs: dict[str, Any], label: str | None, every_n: int
) -> dict[str, Any]:
    """The label, the filters' verdict and the split key."""
    (fare, fare_problem), (tolls, tolls_problem), (distance, _) = (
        rows.numbers(roles.get(role, role), role) for role in ("fare", "tolls", "distance")
    )
    values = inputs | {"fare": fare, "distance": distance}
    failures = []
    for rule in RULES:
        checks = ((pc.less, rule.least), (pc.greater, rule.most), (pc.less_equal, rule.above))
        failures += [
            reason_where(fails(values[role], bound), rule.reason)
            for role in rule.roles
            for fails, bound in checks
            if bound is not None
        ]
    is_odd = pc.or_(
        pc.invert(pc.is_in(inputs["dayofweek"], pa.array(DAYS))),
        pc.or_(pc.less(inputs["hourofday"], 0), pc.greater(inputs["hourofday"], 23)),
    )
    failures.append(reason_where(is_odd, "day or hour does not exist"))

    key = inputs["time"].cast(pa.int64()).fill_null(0).to_numpy()
    place = mix(
        column_keys(inputs["pickuplon"].cast(pa.float32())) + mix(column_keys(inputs["dropofflat"].cast(pa.float32())))
    )
    key = np.where(
        pc.is_valid(inputs["time"]).to_numpy(zero_copy_only=False), key, (place >> np.uint64(1)).view(np.int64)
    )
    if every_n > 1:
        failures.append(reason_where(pa.array(sampling_hash(key) % every_n != 0), "not sampled by --every-n"))
    total, problem = (
        rows.numbers(label, "label")
        if label
        else (pc.add(fare, tolls.fill_null(0)), pc.coalesce(fare_problem, tolls_problem))
    )
    total = pc.if_else(pc.is_valid(problem), None, total)
    return {"label": total, "label_error": problem, "filtered": pc.coalesce(*failures), "split_key": key}
