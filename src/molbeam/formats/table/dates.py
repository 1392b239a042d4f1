"""Dates and times in their usual spellings, read as wall-clock time whatever zone they name."""

import calendar
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

DateOrder = Literal["mdy", "dmy"]

_MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
    if name
}
_MONTHS["sept"] = 9
_PART = r"[0-9]{1,4}|[a-z]{3,9}"
_SPELLED = (
    r"(?i)^\s*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    rf"(?P<a>{_PART})(?:st|nd|rd|th)?[-/.\s]+(?P<b>{_PART})(?:st|nd|rd|th)?[-/.,\s]+(?P<c>[0-9]{{1,4}})"
    r"(?:(?:t|,?\s+(?:at\s+)?)(?P<hour>[0-9]{1,2})[:.](?P<minute>[0-9]{2})(?:[:.](?P<second>[0-9]{2})(?:[.,][0-9]+)?)?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?:z|[a-z]{3,4})?\s*(?:[-+][0-9]{2}(?::?[0-9]{2})?)?)?\s*$"
)
_COMPACT = r"^(\d{4})(\d\d)(\d\d)[T ]?(\d\d):?(\d\d):?(\d\d)"
_SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "s")


def _parts(texts: pa.Array) -> dict[str, NDArray[Any]]:
    """Each part as a number (-1 if absent), with the digits that the first has and whether a month is named."""
    texts = pc.replace_substring_regex(
        pc.replace_substring_regex(texts, r"[\x{a0}\x{202f}]", " "), _COMPACT, r"\1-\2-\3 \4:\5:\6"
    )
    found, parts = pc.extract_regex(texts, _SPELLED), {}
    for name in ("a", "b", "c", "hour", "minute", "second", "half"):
        encoded = pc.struct_field(found, name).fill_null("").dictionary_encode()
        words, index = [word.lower() for word in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()
        known = {"a": 0, "p": 12} if name == "half" else _MONTHS
        parts[name] = np.array([int(word) if word.isdigit() else known.get(word, -1) for word in words], np.int64)[
            index
        ]
        parts[f"{name}_named"] = np.array([word.isalpha() for word in words], bool)[index]
        parts[f"{name}_long"] = np.array([word.isdigit() and len(word) > 2 for word in words], bool)[index]
    parts["open"] = (parts["a"] > 0) & ~(parts["a_named"] | parts["b_named"] | parts["a_long"])
    return parts


def order_evidence(texts: pa.Array) -> tuple[set[DateOrder], str | None]:
    """The orders that some value demands, and a value that reads both ways with different results."""
    if _iso(texts) is not None:
        return set(), None
    parts = _parts(texts)
    first, second, is_open = parts["a"], parts["b"], parts["open"]
    demands: dict[DateOrder, Any] = {"dmy": (first > 12) & (second <= 12), "mdy": (second > 12) & (first <= 12)}
    unclear = np.flatnonzero(is_open & (first <= 12) & (second <= 12) & (first != second))
    orders = {
        order for order, demanded in demands.items() if np.any(demanded & is_open & (np.maximum(first, second) <= 31))
    }
    return orders, texts[int(unclear[0])].as_py() if len(unclear) else None


def _iso(texts: pa.Array) -> pa.Array | None:
    try:
        has_times = (pc.min(pc.binary_length(texts)).as_py() or 0) >= len("2000-01-01 00:00")
        return texts.cast(pa.timestamp("s")) if has_times else None
    except pa.ArrowInvalid:
        return None


def parse_times(values: pa.Array, order: DateOrder | None) -> pa.Array:
    """Timestamps in seconds; null where a value is not a date with a time of day."""
    if pa.types.is_timestamp(values.type):
        local = pc.local_timestamp(values) if values.type.tz else values
        return pc.floor_temporal(local, unit="second").cast(pa.timestamp("s"))
    texts = values.cast(pa.string())
    if (quick := _iso(texts)) is not None:
        return quick
    return pc.coalesce(_spelled(_parts(texts), order), _spreadsheet_days(texts))


def _spelled(parts: dict[str, NDArray[Any]], order: DateOrder | None) -> pa.Array:
    year_first = parts["a_long"]
    day_first = ~year_first & (parts["b_named"] | (parts["open"] & (order == "dmy")))
    year = np.where(year_first, parts["a"], parts["c"])
    year = np.where(year_first | parts["c_long"], year, year + np.where(year < 70, 2000, 1900))
    month = np.where(year_first | day_first, parts["b"], parts["a"])
    day = np.where(year_first, parts["c"], np.where(day_first, parts["a"], parts["b"]))
    has_half = parts["half"] >= 0
    hour = np.where(has_half, parts["hour"] % 12 + parts["half"], parts["hour"])
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    valid = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months) & (year >= 1000)
    valid &= (parts["hour"] >= 0) & (parts["hour"] <= np.where(has_half, 12, 23))
    valid &= (parts["minute"] < 60) & (parts["second"] < 60) & ~(parts["a_named"] & parts["b_named"])
    seconds = hour * 3600 + parts["minute"] * 60 + np.maximum(parts["second"], 0)
    return pa.array(days.astype("datetime64[s]") + seconds, mask=~valid)


def _spreadsheet_days(texts: pa.Array) -> pa.Array:
    """What a spreadsheet shows for a time whose cell has lost its format."""
    is_serial = pc.match_substring_regex(texts, r"^[3-5][0-9]{4}[.,][0-9]+$").fill_null(False)
    days = pc.replace_substring(pc.if_else(is_serial, texts, "0"), ",", ".").cast(pa.float64()).to_numpy()
    times = _SPREADSHEET_EPOCH + np.round(days * 86400).astype(np.int64)
    return pa.array(times, mask=~is_serial.to_numpy(zero_copy_only=False))
