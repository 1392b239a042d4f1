"""The molecules recipe through all four phases."""

import csv
import gzip
import json
import os
import subprocess
import sys
from collections import Counter

import apache_beam as beam
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import requests
import tensorflow as tf
from rdkit import Chem

from molbeam.errors import UserError
from molbeam.pipelines.runner import Runner
from molbeam.store import open_store
from molbeam_serving.embedded.server import serving
from tests.support import product
from tests.support.models import predict_in_cpp
from tests.support.product import ENERGY, call, cli, code_blocks, json_lines, sample_records, sdf_record

NEW = (
    sdf_record("OC(=O)C1=CC=CC(O)C1O", "=diol", Lot="A-1", id="mine")
    + "broken\n$$$$\n"
    + sdf_record("CC[Se]C", "selenide")
    + sdf_record("C" * 150, "wax")
)


@pytest.fixture
def new(tmp_path):
    (tmp_path / "new.sdf").write_text(NEW)
    return tmp_path / "new.sdf"


def test_the_model_learns_and_its_intervals_follow_the_input(trained, store, tmp_path):
    summary = call("run", store=store, source=trained / "library.sdf", epochs=20, output=tmp_path / "own.jsonl").data
    assert [phase["skipped"] for phase in summary.values()] == [True] * 4
    scores, baselines = summary["train"]["scores"], summary["train"]["baselines"]
    # The sample joins fragments at random, so its energy is close to linear in the counts.
    assert scores["mae"]["value"] < 1.1 * baselines["linear"]["mae"]["value"] < 0.6 * baselines["mean"]["mae"]["value"]
    assert 0.82 < scores["coverage"]["value"] < 0.97
    rows = json_lines(tmp_path / "own.jsonl")
    assert [(row["record"], row["actual"]) for row in rows] == list(enumerate(map(product.label_of, sample_records())))
    assert Counter(row["split"] for row in rows) == summary["preprocess"]["splits"]
    tested = [abs(row["prediction"] - row["actual"]) for row in rows if row["split"] == "test"]
    assert np.mean(tested) == pytest.approx(scores["mae"]["value"], rel=1e-4)
    widths = [row["upper"] - row["lower"] for row in rows]
    assert max(widths) > 1.5 * min(widths)


def test_the_transform_is_fitted_on_the_training_split_alone(tmp_path):
    giants = [sdf_record("C" * size, **{ENERGY: size}) for size in range(60, 90)]
    (tmp_path / "giants.sdf").write_text("".join(giants))
    keys = np.array([row["split_key"] for row in product.read(tmp_path / "giants.sdf")])
    held_out = [record for record, key in zip(giants, product.records.mix(keys), strict=True) if key > 0.8 * 2**64]
    (tmp_path / "library.sdf").write_text("".join([*sample_records()[:200], *held_out]))
    for phase in ("extract", "preprocess"):
        summary = call(phase, store=tmp_path, source=tmp_path / "library.sdf").data

    def carbons(*splits):
        files = [str(path) for split in splits for path in tmp_path.glob(f"molecules/datasets/*/*/{split}/*.tfrecord")]
        examples = map(tf.train.Example.FromString, tf.data.TFRecordDataset(files).as_numpy_iterator())
        return [example.features.feature["scaled_counts"].float_list.value[0] for example in examples]

    train = carbons("train")
    assert (min(train), max(train), len(train)) == (0, 1, summary["splits"]["train"])
    assert max(carbons("eval", "test")) > 2


def test_every_output_format_accounts_for_every_record(store, new, tmp_path):
    for suffix in ("jsonl", "csv", "parquet", "sdf"):
        summary = call("predict", store=store, input=new, output=tmp_path / f"out.{suffix}", keep=["lot", "id"]).data
    assert (summary["skipped"], summary["records"], summary["out_of_domain"]) == (True, 4, 2)
    rows = json_lines(tmp_path / "out.jsonl")
    good, broken, selenide, wax = rows
    assert good["lower"] < good["prediction"] < good["upper"]
    about = {"id": "=diol", "in_domain": True, "label": ENERGY, "model": "molecules", "model_version": 1}
    assert (about | {"lot": "A-1", "input_id": "mine"}).items() <= good.items()
    assert "error" not in good and "prediction" not in broken and broken["error"]
    assert (selenide["in_domain"], wax["in_domain"]) == (False, False)
    expected = [pytest.approx(row.get("prediction")) for row in rows]
    assert pq.read_table(tmp_path / "out.parquet")["prediction"].to_pylist() == expected
    with (tmp_path / "out.csv").open() as file:
        table = list(csv.DictReader(file))
    assert [float(row["prediction"]) if row["prediction"] else None for row in table] == expected
    assert table[0]["id"] == "'=diol"
    molecules = list(Chem.SDMolSupplier(str(tmp_path / "out.sdf")))
    assert [molecule and molecule.GetDoubleProp("MOLBEAM_PREDICTION") for molecule in molecules] == expected
    assert molecules[0].GetProp("Lot") == "A-1"
    call("predict", store=store, input=tmp_path / "out.sdf", output=tmp_path / "again.sdf")
    assert (tmp_path / "again.sdf").read_text().count("<MOLBEAM_PREDICTION>") == 3


def test_a_refused_job_leaves_the_output_and_the_input_alone(store, new, tmp_path):
    (tmp_path / "link.sdf").symlink_to(new)
    with pytest.raises(UserError, match="one of the inputs"):
        call("predict", store=store, input=tmp_path, output=tmp_path / "link.sdf")
    (tmp_path / "out.csv").write_text("precious")
    (tmp_path / "cut.sdf.gz").write_bytes(gzip.compress(NEW.encode())[:-30])
    with pytest.raises(UserError, match=r"cut\.sdf\.gz is cut short"):
        call("predict", store=store, input=[str(new), str(tmp_path / "cut.sdf.gz")], output=tmp_path / "out.csv")
    assert ((tmp_path / "out.csv").read_text(), new.read_text()) == ("precious", NEW)


def test_the_documented_calls_and_the_cpp_loader_agree_with_the_batch_job(store, new, tmp_path):
    call("predict", store=store, input=new, output=tmp_path / "out.jsonl")
    batch = pytest.approx(json_lines(tmp_path / "out.jsonl")[0]["prediction"], abs=1e-4)
    counts = {"TotalC": 7, "TotalH": 8, "TotalO": 4, "TotalN": 0}
    with serving(open_store(str(store)), rest_port=0) as server:
        (curl,) = (
            block[block.index("curl") :]
            for block in code_blocks("README.md", "sh")
            if json.dumps(counts, separators=",:") in block
        )
        reply = subprocess.check_output(curl.replace("http://127.0.0.1:8501", server.rest), shell=True)
        assert json.loads(reply)["predictions"][0]["prediction"] == batch
        (example,) = (block for block in code_blocks("README.md", "python") if "grpc" in block)
        assert (
            float(subprocess.check_output([sys.executable, "-c", example.replace("127.0.0.1:8500", server.grpc)]))
            == batch
        )
        body = {"signature_name": "keyed", "instances": [counts | {"ID": "cid-ü"}]}
        (keyed,) = requests.post(f"{server.rest}/v1/models/molecules:predict", json=body).json()["predictions"]
        assert (keyed["ID"], keyed["prediction"]) == ("cid-ü", batch)
    assert predict_in_cpp(
        store / "molecules/models/1", {name: np.array([count]) for name, count in counts.items()}
    ) == [batch]


def test_evaluate_says_when_it_scores_training_records(trained, store, new):
    summary = call("evaluate", store=store, input=trained / "library.sdf")
    assert summary.data["scores"]["n"] == 2000 and 1700 < summary.data["seen_in_training"] < 1900
    with pytest.raises(UserError, match="No record has a number"):
        call("evaluate", store=store, input=new)


def test_a_library_with_blank_titles_and_few_labels(tmp_path):
    records = ["\n" + record.partition("\n")[2] for record in sample_records()]
    records = [
        record if number % 6 == 0 else record.partition("M  END")[0] + "M  END\n$$$$\n"
        for number, record in enumerate(records)
    ]
    records[1:3] = [product.relabelled(sample_records()[1], ">100"), "broken\n$$$$\n"]
    (tmp_path / "library.sdf").write_text("".join(records))
    result = cli(
        "run", "--source", "library.sdf", "--label", ENERGY.lower(), "--output", "out.jsonl", "--json", cwd=tmp_path
    )
    counts = json.loads(result.stdout)["preprocess"]
    assert [counts[name] for name in ("read", "kept", "filtered", "rejected")] == [2000, 334, 1664, 2]
    assert "1 labels are censored" in counts["notes"][0] and "molbeam run structures" in result.stderr
    assert all(
        line.split(":")[0] in ("note", "preprocess", "train", "predict", "sync") for line in result.stderr.splitlines()
    )
    rejects = json_lines(next(tmp_path.glob("molbeam-store/molecules/datasets/*/*/rejects/*")))
    assert [(row["record"], row["reason"].split(":")[0]) for row in rejects] == [
        (1, "label is censored"),
        (2, "not an SDF record"),
    ]
    rows = json_lines(tmp_path / "out.jsonl")
    assert [row["record"] for row in rows if "prediction" not in row] == [2] and len(rows) == 2000
    assert (rows[7]["id"], rows[7]["split"]) == ("7", None)


@pytest.mark.parametrize(
    ("records", "settings", "cause"),
    [
        ([*sample_records()[:70], *[sdf_record("*C")] * 30], {}, r"30 of 100 records are unreadable.*R group"),
        (sample_records()[:50], {"label": "pIC50"}, f"numeric tags or columns here: {ENERGY}, CRIPPEN_LOGP"),
        (sample_records()[:1] * 50, {}, "split is empty"),
    ],
    ids=range(3),
)
def test_preprocessing_stops_and_says_why(tmp_path, records, settings, cause):
    (tmp_path / "library.sdf").write_text("".join(records))
    with pytest.raises(UserError, match=cause):
        call("run", store=tmp_path / "store", source=tmp_path / "library.sdf", **settings)
    assert "preprocess failed" in call("status", store=tmp_path / "store").text


def test_one_gzip_file_shared_by_workers_gives_the_same_data_set(tmp_path):
    (tmp_path / "large.sdf.gz").write_bytes(gzip.compress("".join(sample_records() * 9).encode(), 1))
    outputs = []
    for workers, mode in ((1, "in_memory"), (2, "multi_threading"), (2, "multi_processing")):
        call("extract", store=tmp_path / mode, source=tmp_path / "large.sdf.gz")
        options = {"workers": workers, "beam_options": [f"--direct_running_mode={mode}"]}
        location = call("preprocess", store=tmp_path / mode, **options).data["location"]
        outputs.append([pq.read_table(path) for path in sorted(product.Path(location).glob("*/raw-test/*"))])
    assert len(outputs[0]) > 1 and outputs[0] == outputs[1] == outputs[2]
    assert outputs[0][-1]["record"][-1].as_py() > 17_900


def listening_hosts():
    listening = (found for found in psutil.Process().net_connections() if found.status == "LISTEN")
    return {found.laddr.ip.removeprefix("::ffff:") for found in listening}


def test_a_job_server_that_is_down_gets_one_message_and_loopback_workers_stay_on_loopback(store):
    address = f"127.0.0.1:{product.free_port()}"
    options = ["--runner=PortableRunner", f"--job_endpoint={address}", "--job_server_timeout=1"]
    with pytest.raises(UserError, match=f"No Beam job server answers at {address}"):
        call("preprocess", store=store, force=True, beam_options=[*options, "--environment_type=LOOPBACK"])
    assert listening_hosts() <= {"127.0.0.1"}


def test_the_local_runner_listens_on_loopback_alone(tmp_path):
    with Runner(product.recipe(workers=2).settings).pipeline("multi_threading", 2) as pipeline:
        _ = pipeline | beam.Create([0]) | beam.Map(lambda _: (tmp_path / "hosts").write_text(repr(listening_hosts())))
    assert (tmp_path / "hosts").read_text() == repr({"127.0.0.1"})


def four_processes(bucket, tmp_path, *sources):
    """All started at once, each in a folder of its own, with a separate server."""
    port = product.free_port()
    environment = os.environ | {"MOLBEAM_STORE": bucket, "MOLBEAM_RUN_ID": "together", "MOLBEAM_WAIT": "600"}
    arguments = {
        "predictor": ["--server", f"127.0.0.1:{port}"],
        "trainer": [],
        "preprocessor": [],
        "extractor": sources,
    }
    with product.running(product.command_line("serve", "--port", port, "--rest-port", 0), env=environment):
        processes = {}
        for service, flags in arguments.items():
            (tmp_path / service).mkdir()
            command = product.command_line("--json", *flags, module=f"molbeam_{service}")
            processes[service] = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                cwd=tmp_path / service,
                env=environment | {"TMPDIR": str(tmp_path / service)},
            )
        outputs = {service: process.communicate()[0] for service, process in processes.items()}
    assert [process.returncode for process in processes.values()] == [0] * 4
    return {service: json.loads(output) for service, output in outputs.items()}


def test_four_processes_share_nothing_but_a_bucket(bucket, tmp_path):
    summaries = four_processes(bucket, tmp_path)
    assert summaries["trainer"]["synthetic"] and summaries["predictor"]["records"] == 2000
    assert any(entry.key.endswith(".parquet") for entry in open_store(bucket).entries("molecules/predictions"))


@pytest.mark.real_data
def test_pubchem_through_a_bucket_is_learned_far_better_than_by_a_line(bucket, tmp_path, data):
    summaries = four_processes(bucket, tmp_path, "--source", data / "pubchem")
    scores, linear = summaries["trainer"]["scores"], summaries["trainer"]["baselines"]["linear"]
    assert summaries["preprocessor"]["kept"] == summaries["predictor"]["records"] == 16_649
    assert scores["mae"]["value"] <= 12.0 and 0.87 <= scores["coverage"]["value"] <= 0.93
    # One record sets the level of this split's RMSE (docs/accuracy.md), so that is checked against the linear fit's.
    assert scores["rmse"]["value"] <= 0.87 * linear["rmse"]["value"]
