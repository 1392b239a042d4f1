"""The gate, promotion and rollback, the sync that follows them, the report and pruning."""

import json
import random
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from molbeam import registry
from molbeam.catalog import Catalog
from molbeam.errors import UserError
from molbeam.files import sha256
from molbeam.manifests import RunRecord
from molbeam.store import open_store
from molbeam_predictor.client import ModelClient
from molbeam_serving.embedded.server import serving
from molbeam_serving.sync import Mirror
from tests.support.product import call, cli, command_line, eventually, json_lines, label_of, relabelled, sample_records
from tests.support.servers import load_on, served_version

HOSTILE = "<script>alert(1)</script>$x^{$"


def live(store):
    return registry.live(Catalog.open(str(store), "molecules"))


@pytest.fixture(scope="module")
def history(trained, tmp_path_factory):
    """Version 2 is as good as 1 and is live; 3 is undertrained; 4 has learned shuffled labels."""
    folder = tmp_path_factory.mktemp("history")
    store = shutil.copytree(trained / "store", folder / "store")
    summaries = {
        2: call("train", store=store, epochs=20, seed=1),
        3: call("train", store=store, epochs=1, learning_rate=0.001),
    }
    labels = list(map(label_of, sample_records()))
    random.Random(0).shuffle(labels)
    records = [
        HOSTILE + "\n" + relabelled(record, label).partition("\n")[2]
        for record, label in zip(sample_records(), labels, strict=True)
    ]
    (folder / "shuffled.sdf").write_text("".join(records) + f"{HOSTILE}\n$$$$\n")
    summaries[4] = cli("run", "--store", store, "--source", folder / "shuffled.sdf", "--epochs", 20, status=3)
    return store, summaries


@pytest.fixture
def store(history, tmp_path):
    return shutil.copytree(history[0], tmp_path / "store")


def test_the_gate_passes_an_equal_model_and_stops_worse_ones(history):
    store, summaries = history
    assert "promoted: it is not worse than version 1" in summaries[2].text
    assert "refused: it is worse than version 2 beyond noise" in summaries[3].text
    assert (
        "refused: it does not beat the mean" in summaries[4].stdout
        and "scored by molecules version 2" in summaries[4].stdout
    )
    listed = call("status", store=store).data["molecules"]["versions"]
    assert [(row["live"], row["verdict"]["promoted"]) for row in listed] == [
        (False, True),
        (True, True),
        (False, False),
        (False, False),
    ]


def test_a_rollback_holds_until_the_next_promote(store, trained):
    assert call("rollback", store=store).data["version"] == 1
    held = call("run", store=store, source=trained / "library.sdf", epochs=20, seed=2)
    assert held.exit_status == 3 and "held after a rollback" in held.text and live(store).version == 1
    call("promote", store=store)
    assert (live(store).version, live(store).held) == (5, False)


def test_one_name_keeps_one_meaning(store, trained):
    with pytest.raises(UserError, match="choose another --name"):
        call("run", store=store, source=trained / "library.sdf", label="CRIPPEN_LOGP")
    with pytest.raises(UserError, match="choose another --name"):
        call("run", "structures", store=store, source=trained / "library.sdf", name="molecules")
    assert "never replaces version 2" in call("run", store=store, epochs=20).text and live(store).version == 2


def test_a_model_of_the_sample_gives_way_and_a_logarithm_is_undone(tmp_path):
    call("run", store=tmp_path / "store", epochs=10)
    records = [
        relabelled(record, f"{10 ** (record.count(' C  ') / 3):.5g}").replace("PUBCHEM_MMFF94_ENERGY", "IC50")
        for record in sample_records()
    ]
    (tmp_path / "assay.sdf").write_text("".join(records))
    options = {"store": tmp_path / "store", "source": tmp_path / "assay.sdf", "label": "IC50"}
    call("extract", **options)
    assert "--label-transform log10 may suit" in call("preprocess", **options).text
    summary = call("run", **options, label_transform="log10", epochs=20, output=tmp_path / "out.jsonl")
    assert "version 1 was trained on the synthetic sample" in summary.text
    rows = json_lines(tmp_path / "out.jsonl")
    assert (
        sum(0.8 < row["prediction"] / row["actual"] < 1.25 for row in rows) > 1900
        and min(row["lower"] for row in rows) > 0
    )


def test_serving_follows_promotion_and_rollback_without_a_failed_call(store):
    with serving(open_store(str(store)), rest_port=0) as server, load_on(server.rest):
        call("promote", store=store, version=4)
        eventually(lambda: served_version(server.rest) == 4)
        states = requests.get(f"{server.rest}/v1/models/molecules").json()["model_version_status"]
        assert [(row["version"], row["state"]) for row in states] == [("4", "AVAILABLE"), ("2", "END")]
        call("rollback", store=store)
        eventually(lambda: served_version(server.rest) == 2)
        shutil.copytree(store / "molecules", store / "second")
        eventually(lambda: served_version(server.rest, "second") == 2)


def test_a_store_that_is_erased_and_refilled_is_not_served_from_the_old_one(trained, tmp_path):
    store = shutil.copytree(trained / "store", tmp_path / "store")
    with serving(open_store(str(store)), rest_port=0) as server:

        def label():
            reply = requests.post(
                f"{server.rest}/v1/models/molecules:predict", json={"signature_name": "about", "instances": [""]}
            )
            return reply.ok and json.loads(reply.json()["predictions"][0])["label"]

        assert label() == "PUBCHEM_MMFF94_ENERGY"
        shutil.rmtree(store)
        assert call("run", store=store, label="CRIPPEN_LOGP", epochs=10).data["train"]["version"] == 1
        eventually(lambda: label() == "CRIPPEN_LOGP")


def test_a_job_that_spans_a_rollback_ends_on_one_version(store, trained, tmp_path, monkeypatch):
    inputs = [str(shutil.copy(trained / "library.sdf", tmp_path / f"{name}.sdf")) for name in "abc"]
    versions, send = [], ModelClient.predict
    with serving(open_store(str(store)), rest_port=0) as server:

        def roll_back_after_the_first_call(client, signature, tensors):
            if len(versions) == 1:
                call("rollback", store=store)
                eventually(lambda: served_version(server.rest) == 1)
            versions.append(served_version(server.rest))
            return send(client, signature, tensors)

        monkeypatch.setattr(ModelClient, "predict", roll_back_after_the_first_call)
        call("predict", store=store, input=inputs, output=tmp_path / "out.jsonl", server=server.grpc)
    rows = json_lines(tmp_path / "out.jsonl")
    assert versions[0] == 2 and {row["model_version"] for row in rows} == {1} and len(rows) == 6000
    assert rows[0]["prediction"] == rows[-2000]["prediction"]


class TestSync:
    @pytest.fixture
    def mirror(self, store, tmp_path):
        """Steps a mirror whose server says what `answers` holds, and returns the folders that the server would see."""
        self.answers = {}
        mirror = Mirror(open_store(str(store)), tmp_path / "served", lambda name, version: self.answers.get(version))

        def step():
            mirror.step()
            return sorted(path.name for path in (tmp_path / "served/molecules").iterdir())

        assert step() == ["2"]
        call("promote", store=store, version=3)
        return step

    def test_a_version_is_retired_only_after_its_successor_is_available(self, mirror):
        assert mirror() == mirror() == ["2", "3"]
        self.answers[3] = True
        assert mirror() == ["3"]

    def test_a_version_that_the_server_cannot_load_is_withdrawn(self, mirror):
        self.answers[3] = False
        assert mirror() == mirror() == ["2"]

    def test_a_half_copied_model_never_reaches_the_server(self, mirror, store):
        weights = next(store.glob("molecules/models/3/variables/*.data-*"))
        whole = weights.read_bytes()
        weights.write_bytes(whole[:100])
        assert mirror() == ["2"]
        weights.write_bytes(whole)
        assert mirror() == ["2", "3"]


def test_a_version_that_does_not_load_is_refused(store, trained):
    folder = store / "molecules/models/2"
    (folder / "saved_model.pb").write_bytes(b"not a model")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"]["saved_model.pb"] |= {"size": 11, "sha256": sha256(folder / "saved_model.pb")}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    for path in (folder / "verdict.json", store / "molecules/live.json"):
        path.unlink()
    summary = call("run", store=store, source=trained / "library.sdf", epochs=20, seed=1)
    assert summary.exit_status == 3 and "does not load" in summary.text and live(store) is None


def test_two_runs_at_once_get_distinct_versions_and_one_live_record(bucket, trained):
    def run(seed):
        flags = ["--store", bucket, "--source", trained / "library.sdf", "--epochs", 20, "--seed", seed, "--json"]
        result = subprocess.run(command_line("run", *flags), capture_output=True, text=True)
        assert result.returncode in (0, 3), result.stderr  # whichever ends second is judged against the other
        return json.loads(result.stdout)

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(run, (0, 1))
    assert {first["train"]["version"], second["train"]["version"]} == {1, 2}
    assert first["preprocess"]["key"] == second["preprocess"]["key"]
    verdicts = {summary["train"]["version"]: summary["train"]["verdict"] for summary in (first, second)}
    assert sum(verdict["compared_with"] is None for verdict in verdicts.values()) == 1
    state = live(bucket)
    assert {state.version, *state.history} == {version for version, verdict in verdicts.items() if verdict["promoted"]}


def test_the_report_stands_alone_and_keeps_text_as_text(store, tmp_path):
    call("report", store=store, output=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', page))
    for part in (
        "Refused",
        "Predicted against actual",
        "Residuals",
        "Learning curves",
        "Interval coverage",
        "Error by",
        "not an SDF record",
        "tensorflow",
    ):
        assert part in page
    call("report", store=store, output=tmp_path / "report.html", version=3)
    assert "Version 2, then live" in (tmp_path / "report.html").read_text()


def test_prune_frees_old_data_and_spares_what_kept_models_need(store, trained, tmp_path):
    call("run", store=store, source=trained / "library.sdf", epochs=1, learning_rate=0.001, force=True)
    catalog = Catalog.open(str(store), "molecules")
    before, shuffled = catalog.sizes(""), registry.model(catalog, 4)
    assert call("prune", store=store, keep_versions=1, dry_run=True).data["bytes"] > 0 and catalog.sizes("") == before
    removed = call("prune", store=store, keep_versions=1).data["outputs"]
    assert removed == [f"datasets/{shuffled.dataset}", "models/3", "models/4", f"raw/{shuffled.raw}"]
    assert {key for key in before if key.startswith("predictions/")} <= set(catalog.sizes(""))
    call("rollback", store=store)
    assert call("predict", store=store, output=tmp_path / "out.csv", force=True).data["model_version"] == 1
    assert registry.claim_version(catalog) == 6
    catalog.write("runs/busy/train.json", RunRecord(run_id="busy", state="running"))
    with pytest.raises(UserError, match="in progress"):
        call("prune", store=store)
