import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from molbeam import registry, runs
from molbeam.catalog import Attempt, Catalog
from molbeam.errors import DamagedOutputError, UserError
from molbeam.manifests import RawManifest, RunRecord
from molbeam.store import open_store, s3
from tests.support.product import cli, free_port, recipe


@pytest.fixture(params=["folder", "minio"])
def catalog(request, tmp_path):
    return Catalog.open(
        str(tmp_path / "store") if request.param == "folder" else request.getfixturevalue("bucket") + "/below", "model"
    )


def finish(attempt, tmp_path, content):
    (tmp_path / "file").write_text(content)
    files = {"file": attempt.upload("file", tmp_path / "file")}
    return attempt.commit(RawManifest(key=attempt.key, digest="abc", recipe="x", synthetic=False, files=files))


def test_reading_listing_and_deleting(catalog):
    store = catalog.store
    for key in ("a/b/one", "a/two", "ab/three"):
        store.write(key, b"" if "two" in key else b"xy")
    assert [entry[:2] for entry in store.entries("a")] == [("a/b/one", 2), ("a/two", 0)]
    assert (store.children(""), store.children("a"), store.read("a/two"), store.read("none")) == (
        ["a", "ab"],
        ["b"],
        b"",
        None,
    )
    store.delete("a/b/one")
    assert (store.children("a"), store.size("a/b/one")) == ([], None)


def test_racing_creates_and_swaps_lose_nothing(catalog):
    store = catalog.store

    def increment(writer):
        while True:
            before = store.read("counter")
            if store.swap("counter", before, b"%d %d" % (int((before or b"0").split()[0]) + 1, writer)):
                return

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda number: store.create("first", b"%d" % number), range(16))) == 1
        assert sorted(pool.map(lambda _: registry.claim_version(catalog), range(8))) == list(range(1, 9))
        list(pool.map(increment, range(24)))
    assert store.read("counter").split()[0] == b"24"


def test_the_first_manifest_wins_and_the_loser_cleans_up(catalog, tmp_path):
    first, second = (catalog.look_up(RawManifest, "abc", force=False) for _ in range(2))
    winner = finish(first, tmp_path, "first")
    assert finish(second, tmp_path, "second") == winner == catalog.look_up(RawManifest, "abc", force=False)
    assert set(catalog.sizes("raw")) == {"raw/abc/manifest.json", winner.files["file"].key}


def test_forced_and_damaged_outputs_are_followed_and_never_changed(catalog, tmp_path):
    original = finish(catalog.look_up(RawManifest, "abc", force=False), tmp_path, "good")
    forced = finish(catalog.look_up(RawManifest, "abc", force=True), tmp_path, "good")
    assert (forced.key, catalog.manifest(RawManifest, "abc")) == ("abc-2", original)
    catalog.store.write(catalog.key(forced.files["file"].key), b"evil")
    with pytest.raises(DamagedOutputError, match="checksum"):
        catalog.download(forced, "", tmp_path / "copy")
    again = catalog.look_up(RawManifest, "abc", force=False)
    assert isinstance(again, Attempt) and again.key == "abc-3"


def test_wrong_keys_and_a_missing_bucket_are_explained(bucket):
    wrong = cli(
        "status",
        "--store",
        bucket,
        env={"MOLBEAM_STORE_ACCESS_KEY_ID": "nobody", "MOLBEAM_STORE_SECRET_ACCESS_KEY": "hunter22"},
        status=2,
    )
    assert "AWS_SECRET_ACCESS_KEY" in wrong.stderr and "hunter22" not in wrong.stderr
    assert "no bucket `absent`" in cli("status", "--store", "s3://absent", status=2).stderr


def test_an_unreachable_store_is_explained(bucket, monkeypatch):
    monkeypatch.setenv("MOLBEAM_STORE_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr(s3, "FIRST_CONTACT_SECONDS", 0.5)
    with pytest.raises(UserError, match="Check that the server is up"):
        Catalog.open(bucket, "model")


def test_a_store_sent_to_workers_carries_no_keys(bucket, minio_server):
    store = open_store(bucket)
    store.write("key", b"value")
    assert minio_server.password.encode() not in pickle.dumps(store)
    assert pickle.loads(pickle.dumps(store)).read("key") == b"value"


@pytest.mark.parametrize("pattern", ["live.json", "models/*/manifest.json", "raw/*/manifest.json", "newest/train.json"])
def test_a_newer_format_is_refused_and_left_untouched(store, pattern):
    for path in (store / "molecules").glob(pattern):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    for command in ("run", "prune", "promote"):
        assert "Upgrade molbeam" in cli(command, "--store", store, status=2).stderr
    assert {path: path.stat().st_mtime_ns for path in store.rglob("*")} == before


class TestWaiting:
    @pytest.fixture
    def waiter(self, tmp_path, monkeypatch):
        monkeypatch.setattr(runs, "POLL_SECONDS", 0.02)
        monkeypatch.setattr(runs, "DEAD_AFTER_SECONDS", 0.5)
        monkeypatch.setattr(runs, "NEVER_STARTED_SECONDS", 1.0)
        return runs.Run(Catalog.open(str(tmp_path), "model"), recipe(run_id="r", wait=600).settings, "preprocess")

    def test_a_phase_waits_for_its_own_run(self, waiter):
        waiter.catalog.write("newest/extract.json", RunRecord(run_id="other", state="done", output="theirs"))
        threading.Timer(
            0.1, waiter.catalog.write, ["runs/r/extract.json", RunRecord(run_id="r", state="done", output="ours")]
        ).start()
        assert waiter.upstream() == "ours"

    def test_a_failure_upstream_passes_on_its_reason(self, waiter):
        with pytest.raises(UserError), runs.recorded(waiter.catalog, recipe(run_id="r").settings, "extract"):
            raise UserError("the file is a web page")
        with pytest.raises(UserError, match="extract failed in run r: the file is a web page"):
            waiter.upstream()

    def test_silence_upstream_ends_the_wait(self, waiter):
        with pytest.raises(UserError, match="has not started"):
            waiter.upstream()
        waiter.catalog.write("runs/r/extract.json", RunRecord(run_id="r", state="running"))
        with pytest.raises(UserError, match="died"):
            waiter.upstream()
