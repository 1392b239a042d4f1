"""Makes the bundled synthetic taxi trips: simulated rides on a tilted street grid, priced by a simple meter."""

import csv
import gzip
import io
import math
import random
from datetime import datetime, timedelta
from pathlib import Path

TARGET = Path(__file__).parent.parent / "src/molbeam/recipes/samples/taxi.csv.gz"
COUNT = 8000
TILT = math.radians(29)
AIRPORTS = [(-73.7822, 40.6441), (-73.8726, 40.7742)]
HEADER = (
    "pickup_datetime pickup_longitude pickup_latitude dropoff_longitude dropoff_latitude passenger_count "
    "trip_distance fare_amount tolls_amount"
)


def place(chance: random.Random) -> tuple[float, float, bool]:
    if chance.random() < 0.05:
        longitude, latitude = chance.choice(AIRPORTS)
        return chance.gauss(longitude, 0.006), chance.gauss(latitude, 0.003), True
    across, along = chance.gauss(0, 1.0), chance.gauss(0, 3.0)
    east, north = across * math.cos(TILT) + along * math.sin(TILT), along * math.cos(TILT) - across * math.sin(TILT)
    return -73.98 + east / 84.2, 40.755 + north / 111.2, False


def trip(chance: random.Random) -> list[object]:
    time = datetime(2009, 1, 1) + timedelta(seconds=chance.randrange(7 * 365 * 86400))
    start, end = place(chance), place(chance)
    east, north = (end[0] - start[0]) * 84.2, (end[1] - start[1]) * 111.2
    blocks = abs(east * math.cos(TILT) - north * math.sin(TILT)) + abs(east * math.sin(TILT) + north * math.cos(TILT))
    miles = blocks / 1.609 * chance.lognormvariate(0, 0.08)
    traffic = 0.35 if time.weekday() < 5 and 7 <= time.hour < 20 else 0.1
    rate = 2.5 if time >= datetime(2012, 9, 4) else 2.0
    fare = 2.5 + rate * miles + rate * traffic * math.sqrt(miles) * chance.expovariate(0.4)
    tolls = 5.33 if start[2] != end[2] and chance.random() < 0.7 else 0
    passengers = chance.choices(range(7), [1, 140, 30, 10, 5, 10, 4])[0]
    ends = [0, 0, 0, 0] if chance.random() < 0.01 else [round(value, 6) for value in (*start[:2], *end[:2])]
    return [time, *ends, passengers, round(miles, 2), round(fare, 1), tolls]


def main() -> None:
    chance, text = random.Random(2026), io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([HEADER.split(), *sorted(trip(chance) for _ in range(COUNT))])
    TARGET.write_bytes(gzip.compress(text.getvalue().encode(), mtime=0))


if __name__ == "__main__":
    main()
