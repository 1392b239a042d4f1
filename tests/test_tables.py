import csv
import gzip
import io
from datetime import datetime

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from molbeam.errors import BadFileError
from molbeam.formats.documents import Chunk
from molbeam.formats.numbers import decimal_mark, parse_numbers
from molbeam.formats.output import csv_rows
from molbeam.formats.table.dates import parse_times
from molbeam.formats.table.lines import whole_rows
from molbeam.formats.table.rows import Layout, Rows
from tests.support.product import ROOT, read

HEADER = (
    "pickup_datetime,pickup_longitude,pickup_latitude,dropoff_longitude,dropoff_latitude,passenger_count,"
    "fare_amount,tolls_amount,note\n"
)
ROWS = [
    "2015-03-01 17:05:00,-73.885,40.773,-73.9872,40.7324,2,30.5,5.33,café\n",
    "2015-03-25 00:30:00,-73.99,40.75,-73.98,40.76,1,7.5,,x\n",
]
CLEAN = HEADER + "".join(ROWS)
FIELDS = ("dayofweek", "hourofday", "pickuplon", "pickuplat", "passengers", "year", "month", "label")
EXPECTED = [("Sun", 17, -73.885, 40.773, 2, 2015, 3, 35.83), ("Wed", 0, -73.99, 40.75, 1, 2015, 3, 7.5)]


@pytest.fixture
def trips(tmp_path):
    def read_text(content, name="trips.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        rows = read(tmp_path / name, "taxi", **options)
        return [
            row["error"] or tuple(round(row[f], 3) if isinstance(row[f], float) else row[f] for f in FIELDS)
            for row in rows
        ]

    return read_text


def dated(first, second):
    return CLEAN.replace("2015-03-01 17:05:00", first).replace("2015-03-25 00:30:00", second)


def as_parquet(text):
    sink = io.BytesIO()
    pq.write_table(pa.csv.read_csv(io.BytesIO(text.encode())), sink)
    return sink.getvalue()


SPELLINGS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": as_parquet(CLEAN),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,,,\n  \n"),
    "title": "Trips, March 2015\nexported on Monday\n\n" + CLEAN,
    "sep line": "sep=,\n" + CLEAN,
    "header case": HEADER.upper().replace("_", " ").replace(",", ", ") + "".join(ROWS),
    "quoted": "".join('"' + line[:-1].replace(",", '","') + '"\n' for line in (HEADER, *ROWS)),
    "line break in a cell": CLEAN.replace("café", '"two\n\nlines, ""quoted"""'),
    "stray inch mark": CLEAN.replace("café", '5" tip'),
    "joined files": HEADER + ROWS[0] + HEADER + ROWS[1],
    "trailing separators": HEADER + "".join(row.replace("\n", ",,\n") for row in ROWS),
    "one trailing separator": HEADER + ROWS[0].replace("\n", ",\n") + ROWS[1],
    "row numbers without a heading": HEADER + "".join(f"{number},{row}" for number, row in enumerate(ROWS, 1)),
    "no last line end": CLEAN.rstrip(),
    "short names": CLEAN.replace("_amount", ""),
    "dollars": CLEAN.replace("30.5", "$30.50"),
    "month first": dated("3/1/15 17:05", "3/25/15 0:30"),
    "day first": dated("01.03.2015 17:05:00", "25.03.2015 00:30:00"),
    "twelve hours": dated("03/01/2015 05:05:00 PM", "03/25/2015 12:30:00 AM"),
    "month names": dated("1 Mar 2015 17:05", '"March 25, 2015 12:30 am"'),
    "zones": dated("2015-03-01T17:05:00.000-05:00", "2015-03-25 00:30:00 UTC"),
    "spreadsheet days": dated("42064.711805556", "42088.020833333"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_files_as_people_save_them_give_the_clean_result(trips, content):
    assert trips(content) == EXPECTED


def test_a_date_that_reads_both_ways_names_the_option_that_settles_it(trips):
    text = dated("3/1/15 17:05", "3/4/15 0:30")
    with pytest.raises(BadFileError, match=r"cannot be told apart.*--date-order"):
        trips(text)
    assert [row[6] for row in trips(text, date_order="mdy")] == [3, 3]
    assert [row[6] for row in trips(text, date_order="dmy")] == [1, 4]
    with pytest.raises(BadFileError, match="both day-first and month-first"):
        trips(dated("3/25/15 17:05", "25/3/15 0:30"))


def test_the_day_that_settles_the_order_may_be_many_chunks_down(trips):
    rest = ROWS[0][19:]
    found = trips(HEADER + ("1/1/15 9:00" + rest) * 90_000 + "2/1/15 9:00" + rest + "13/1/15 9:00" + rest)
    assert [(row[0], row[6]) for row in found[-2:]] == [("Fri", 1), ("Tue", 1)]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("2015-03-01 17:05:00,-73.8\n", "ragged row"),
        (ROWS[0].replace("café", "a,b"), "ragged row"),
        (ROWS[0].replace("café", '"never closed'), "ragged row"),
        (ROWS[0].replace("-73.885", "west"), "pickuplon is not a number"),
        (ROWS[0].replace("-73.885", ""), "pickuplon is missing"),
        (ROWS[0].replace("03-01", "02-30"), "pickup time"),
        (ROWS[0].replace(" 17:05:00", ""), "pickup time"),
    ],
)
def test_a_bad_row_is_one_reject_in_its_own_place(trips, row, reason):
    first, bad, last = trips(HEADER + ROWS[0] + row + ROWS[1].replace(",x", ',"x"'))
    assert [first, last] == EXPECTED and reason in bad


def test_a_row_of_totals_is_no_record_and_accents_have_one_spelling(tmp_path):
    rows = [
        "building,district,year_built,area,rooms,rent",
        "a,Hôtel,1990,5,1,7",
        "b,Ho\u0302tel,1990,5,1,7",
        "Total,,3980,10,2,14",
    ]
    (tmp_path / "flats.csv").write_text("\n".join(rows))
    found = read(tmp_path / "flats.csv", ROOT / "examples/rent.py")
    assert [row["error"] or row["district"] for row in found] == ["Hôtel", "Hôtel", "a row of totals"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "pickup_datetime,PULocationID,DOLocationID,passenger_count\n2017-01-01 00:00:00,1,2,1\n",
            "zone ids but no coordinates",
        ),
        (CLEAN.replace("passenger_count", "riders"), "no column passenger_count"),
        (CLEAN.replace("note", "Fare Amount").replace("fare_amount", "FARE_AMOUNT"), "more than one column"),
        ("a,b\n1,2\n", "no header row"),
        (as_parquet(CLEAN)[:-9], "not a whole Parquet"),
    ],
    ids=range(5),
)
def test_a_table_that_cannot_be_used_is_refused_with_the_cause(trips, content, cause):
    with pytest.raises(BadFileError, match=cause):
        trips(content)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,234.5", "1,234", "1.234"], [1234.5, 1234, 1.234]),
        (["1.234,5", "2,5", "1.234"], [1234.5, 2.5, 1234]),
        (["1 234,5", "+3", "1e-3", " ", ".5"], [1234.5, 3, 0.001, None, 0.5]),
        (["5.123", "6.456", "1,5"], [None, None, 1.5]),
    ],
)
def test_a_column_settles_its_own_decimal_mark_or_rejects_what_it_cannot(texts, expected):
    assert parse_numbers(pa.array(texts), "x", decimal_mark(pa.array(texts)))[0].to_pylist() == expected


@given(st.lists(st.floats(-1e30, 1e30), min_size=1), st.booleans())
def test_numbers_survive_either_mark(numbers, comma):
    texts = pa.array([repr(number).replace(".", "," if comma else ".") for number in numbers])
    assert parse_numbers(texts, "x", "comma" if comma else "point")[0].to_pylist() == numbers


FORMATS = [
    ("%Y-%m-%d %H:%M:%S", None),
    ("%d/%m/%Y %H:%M:%S", "dmy"),
    ("%m/%d/%y %I:%M:%S %p", "mdy"),
    ("%a, %d %b %Y %H:%M:%S GMT", None),
    ("%Y%m%dT%H%M%S", None),
]


@given(st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)), min_size=1), st.sampled_from(FORMATS))
def test_times_survive_every_spelling(times, spelling):
    parsed = parse_times(pa.array([time.strftime(spelling[0]) for time in times]), spelling[1])
    assert parsed.to_pylist() == [time.replace(microsecond=0) for time in times]


@given(st.lists(st.tuples(*[st.text('ab,"\n é', max_size=6)] * 3), min_size=1), st.integers(1, 40))
def test_rows_survive_quoting_and_any_block_size(rows, size):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    data = text.getvalue().encode()
    blocks = whole_rows((data[start : start + size] for start in range(0, len(data), size)), ",", 3)
    parsed = [Rows(Chunk(block, Layout(("x", "y", "z"), ","))) for block in blocks]
    found = [row for part in parsed for row in zip(*(part.texts(name).to_pylist() for name in "xyz"), strict=True)]
    assert found == [tuple(cell.strip() for cell in row) for row in rows]


def test_text_in_a_csv_is_never_a_formula():
    table = pa.table({"=name": ["=1+1", "@SUM(A1)", "-2.5", "(-)-menthol", "+cmd|x"]})
    cells = [row[0] for row in csv.reader(io.StringIO(csv_rows(table, header=True).decode()))]
    assert cells == ["'=name", "'=1+1", "'@SUM(A1)", "-2.5", "(-)-menthol", "'+cmd|x"]


@pytest.mark.real_data
def test_every_real_taxi_form_is_read_whole(data):
    for path in sorted((data / "taxi/forms").glob("*.csv")):
        if "zones-only" in path.name:
            with pytest.raises(BadFileError, match="zone ids but no coordinates"):
                read(path, "taxi")
            continue
        rows = read(path, "taxi", date_order="mdy")
        lines = [line for line in path.read_text().splitlines() if line.strip()]
        assert len(rows) == len(lines) - ("nine-columns" not in path.name), path
        assert all(not row["error"] and row["label"] is not None and 2009 <= row["year"] <= 2016 for row in rows), path
