"""The names that taxi files give their columns, and the rules that training trips must pass."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from molbeam.formats.fields import spellings

# Case, spaces and underscores do not matter, so `Start_Lon` and `startLon` are one name.
ALIASES = {
    "pickuplon": ("pickuplon", "pickup_longitude", "start_lon"),
    "pickuplat": ("pickuplat", "pickup_latitude", "start_lat"),
    "dropofflon": ("dropofflon", "dropoff_longitude", "end_lon"),
    "dropofflat": ("dropofflat", "dropoff_latitude", "end_lat"),
    "passengers": ("passengers", "passenger_count"),
    "hourofday": ("hourofday",),
    "dayofweek": ("dayofweek",),
    "distance": ("trip_distance", "distance"),
    "fare": ("fare_amount", "fare_amt", "fare"),
    "tolls": ("tolls_amount", "tolls_amt", "tolls"),
    "time": ("pickup_datetime", "tpep_pickup_datetime", "lpep_pickup_datetime", "trip_pickup_datetime"),
    "key": ("key",),
    "zone": ("PULocationID", "pickup_location_id"),
}
COORDINATES = ("pickuplon", "pickuplat", "dropofflon", "dropofflat")
NUMERIC = (*COORDINATES, "passengers", "hourofday", "distance", "fare", "tolls")
NINE_COLUMNS = ("fare_amount", "dayofweek", "hourofday", *COORDINATES, "passengers", "key")

DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_DAY_WORDS = (
    "mo mon monday",
    "tu tue tues tuesday",
    "we wed weds wednesday",
    "th thu thur thurs thursday",
    "fr fri friday",
    "sa sat saturday",
    "su sun sunday",
)
DAY_SPELLINGS = {word: number for number, words in enumerate(_DAY_WORDS) for word in words.split()}


class Rule(NamedTuple):
    """Both bounds are inclusive; `above` is not."""

    reason: str
    roles: Sequence[str]
    least: float | None = None
    most: float | None = None
    above: float | None = None


RULES = (
    Rule("distance is not above 0", ["distance"], above=0),
    Rule("fare is below 2.5", ["fare"], least=2.5),
    Rule("longitude is outside -78..-70", ["pickuplon", "dropofflon"], least=-78, most=-70),
    Rule("latitude is outside 37..45", ["pickuplat", "dropofflat"], least=37, most=45),
    Rule("no passengers", ["passengers"], above=0),
)


def aliases(*roles: str) -> list[str]:
    return [name for role in roles for name in ALIASES[role]]


def roles_of(present: Iterable[str]) -> dict[str, str]:
    """The column that plays each role."""
    present = list(present)
    found = {role: [match for name in names for match in spellings(name, present)] for role, names in ALIASES.items()}
    return {role: matches[0] for role, matches in found.items() if matches}


def what_is_missing(roles: dict[str, str]) -> str | None:
    if any(role not in roles for role in COORDINATES) and "zone" in roles:
        return (
            "has zone ids but no coordinates, which the model needs. "
            "The TLC's Parquet files have them for 2009 and 2010"
        )
    missing = [ALIASES[role][1] for role in (*COORDINATES, "passengers") if role not in roles]
    if "time" not in roles and "key" not in roles and not {"dayofweek", "hourofday"} <= set(roles):
        missing.append("pickup_datetime (or dayofweek and hourofday)")
    return f"has no column {', '.join(missing)}. docs/taxi.md lists the names that are understood" if missing else None


def nine_column_names(cells: list[str]) -> Sequence[str] | None:
    """The export that has no header: a fare, a day, then six numbers and a key."""
    is_numeric = [bool(re.fullmatch(r"[-−+]?[\d.,]+", cell)) for cell in cells[:8]]
    is_export = len(cells) >= 9 and not any(cells[9:]) and cells[1].isalpha() and all(is_numeric[2:])
    return NINE_COLUMNS if is_export else None
