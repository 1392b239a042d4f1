import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import requests
import yaml

from molbeam.errors import UserError
from molbeam.recipes.taxi import Taxi
from molbeam.store import open_store
from molbeam_serving.embedded.server import serving
from molbeam_trainer import tuning
from tests.support import bigquery, servers
from tests.support.product import call, json_lines, read

TRIP = json.loads(
    '{"dayofweek":"Sun","hourofday":17,"pickuplon":-73.885262,"pickuplat":40.773008,"dropofflon":-73.987232,"dropofflat":40.732403,"passengers":2}'
)


@pytest.fixture(scope="module")
def taxi(tmp_path_factory):
    store = tmp_path_factory.mktemp("taxi")
    summary = call("run", "taxi", store=store, export_csv=True, output=store / "own.jsonl").data
    with serving(open_store(str(store)), rest_port=0) as server:
        yield {"store": store, "url": f"{server.rest}/v1/models/taxi:predict", **summary}


def fares(taxi, *changes, signature=""):
    return requests.post(
        taxi["url"], json={"signature_name": signature, "instances": [TRIP | change for change in changes]}
    ).json()["predictions"]


def test_the_date_helps_and_both_signatures_are_calibrated(taxi):
    plain, dated = (taxi["train"]["signatures"][name]["scores"] for name in ("serving_default", "dated"))
    assert dated["mae"]["value"] < plain["mae"]["value"] < taxi["train"]["baselines"]["linear"]["mae"]["value"]
    assert all(0.85 < scores["coverage"]["value"] < 0.95 for scores in (plain, dated))
    before, after, future = fares(taxi, *({"year": year, "month": 6} for year in (2011, 2014, 2040)), signature="dated")
    assert before["prediction"] < after["prediction"] and after["in_domain"] and not future["in_domain"]


def test_day_names_work_in_any_usual_spelling(taxi):
    *sundays, monday, unknown = fares(
        taxi, *({"dayofweek": day} for day in ("Sun", "sunday", " SUN. ", "Su", "Mon", "Funday"))
    )
    assert [row["prediction"] for row in sundays] == pytest.approx([sundays[0]["prediction"]] * 4, abs=1e-4)
    assert 20 < sundays[0]["prediction"] < 45 and monday["prediction"] != sundays[0]["prediction"]
    assert [row["in_domain"] for row in (*sundays, unknown)] == [True] * 4 + [False]


def test_training_filters_but_prediction_only_flags(taxi):
    counts, rows = taxi["preprocess"], json_lines(taxi["store"] / "own.jsonl")
    assert counts["read"] == counts["kept"] + counts["filtered"] == len(rows) == taxi["predict"]["signatures"]["dated"]
    odd = [row for row in rows if row["split"] is None]
    assert len(odd) == counts["filtered"] > 50 and not any(row["in_domain"] for row in odd)
    assert "fare_amount + tolls_amount" in counts["notes"][0]


def test_each_rule_counts_what_it_filters(tmp_path):
    good = {
        "pickup_datetime": "2015-01-01 10:00:00",
        "start_lon": -74,
        "start_lat": 40.7,
        "end_lon": -73.9,
        "end_lat": 40.8,
        "passengers": 1,
        "trip_distance": 1,
        "fare_amt": 2.5,
    }
    changes = [
        {},
        {"trip_distance": ""},
        {"trip_distance": 0},
        {"fare_amt": 2.4},
        {"end_lon": -69},
        {"start_lat": 36},
        {"passengers": 0},
    ]
    (tmp_path / "trips.csv").write_text(
        "\n".join(",".join(map(str, cells)) for cells in [good, *((good | change).values() for change in changes)])
    )
    reasons = [(row["filtered"] or "kept").split()[0] for row in read(tmp_path / "trips.csv", "taxi")]
    assert reasons == ["kept", "kept", "distance", "fare", "longitude", "latitude", "no"]


def test_the_nine_column_export_reads_back_as_the_same_trips(taxi):
    def facts(row):
        return tuple(value for name, value in row.items() if name in (*TRIP, "year", "month", "label", "split_key"))

    exported = [
        row for path in Path(taxi["preprocess"]["location"]).glob("*/export/*/*.csv") for row in read(path, "taxi")
    ]
    assert Counter(map(facts, exported)) == Counter(
        facts(row) for row in read(Taxi.sample, "taxi") if not row["filtered"]
    )


def test_a_file_without_times_goes_through_the_plain_signature(taxi, tmp_path):
    (tmp_path / "trip.csv").write_text(f"{','.join(TRIP)}\n{','.join(map(str, TRIP.values()))}\n")
    summary = call(
        "predict", "taxi", store=taxi["store"], input=tmp_path / "trip.csv", output=tmp_path / "out.jsonl"
    ).data
    assert summary["signatures"] == {"serving_default": 1}
    assert json_lines(tmp_path / "out.jsonl")[0]["prediction"] == pytest.approx(
        fares(taxi, {})[0]["prediction"], abs=1e-4
    )


class TestBigQuery:
    @pytest.fixture
    def server(self, monkeypatch):
        with servers.serving(bigquery.BigQuery, database=bigquery.database(Taxi.sample), queries=[]) as server:
            monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", server.url)
            yield server

    def test_the_query_returns_the_trips_that_preprocessing_would_keep(self, server, tmp_path):
        options = {"store": tmp_path, "source": f"bigquery://{bigquery.TABLE}", "every_n": 3}
        call("extract", "taxi", **options)
        fetched = read(next(tmp_path.glob("taxi/raw/files/*")), "taxi", every_n=3)
        local = [row for row in read(Taxi.sample, "taxi", every_n=3) if not row["filtered"]]
        assert 2400 < len(local) < 2900 and not any(row["filtered"] for row in fetched)
        assert [(row["split_key"], row["label"]) for row in fetched] == [
            (row["split_key"], row["label"]) for row in local
        ]
        assert max(server.requests) > 2000 and server.queries[0]["useLegacySql"] is False
        assert call("extract", "taxi", **options).data["skipped"] and len(server.queries) == 1
        splits = call("preprocess", "taxi", **options).data["splits"]
        assert 0.77 < splits["train"] / len(local) < 0.83

    @pytest.mark.parametrize(
        ("table", "cause"),
        [("my-project.rides.t`; DROP TABLE x", "letters, digits"), ("my-project.rides.absent", "Not found")],
    )
    def test_a_bad_table_runs_no_query(self, server, tmp_path, table, cause):
        with pytest.raises(UserError, match=cause):
            call("extract", "taxi", store=tmp_path, source=f"bigquery://{table}")
        assert server.queries == []


def test_tuning_survives_interruption_and_writes_a_config(taxi, tmp_path, monkeypatch):
    store, config = shutil.copytree(taxi["store"], tmp_path / "store"), tmp_path / "best.yaml"
    for path in store.glob("taxi/datasets/*/*/*test/*"):
        path.write_bytes(bytes(path.stat().st_size))  # reading the test split would now fail its checksum
    started, run_trial = [], tuning._run_trial

    def interrupted_once(recipe, dataset, earlier):
        started.append(len(earlier))
        if started == [0, 1, 2]:
            raise KeyboardInterrupt
        return run_trial(recipe, dataset, earlier)

    monkeypatch.setattr(tuning, "_run_trial", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        call("tune", "taxi", store=store, trials=4, epochs=4, output=config)
    summary = call("tune", "taxi", store=store, trials=4, epochs=4, output=config).data
    assert started == [0, 1, 2, 2, 3]
    errors = [json.loads(path.read_text())["mae"] for path in store.glob("taxi/tuning/*/*.json")]
    assert summary["mae"] == min(filter(None, errors))
    assert (
        Taxi.settings_class.load({}, config).epochs == 4
        and summary["settings"].items() <= yaml.safe_load(config.read_text()).items()
    )
