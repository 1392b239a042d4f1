import gzip
import subprocess
from contextlib import nullcontext

import pytest

from molbeam.catalog import Catalog
from molbeam.store import open_store
from molbeam_predictor import watch
from molbeam_serving.embedded.server import serving
from tests.support.product import call, command_line, eventually, recipe, running, sample_records

TEXT = "".join(sample_records()[:20])


def ledger(catalog):
    return {
        entry.source.rpartition("/")[2]: entry
        for entry in (catalog.read(key, watch.Watched) for key in catalog.sizes("watched"))
    }


@pytest.fixture
def start(store, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "QUIET_SECONDS", 0)
    (tmp_path / "inbox").mkdir()
    with serving(open_store(str(store))) as server:
        settings = recipe(store=store, input=tmp_path / "inbox", output=tmp_path / "results")
        yield lambda: watch.Watcher(Catalog.open(str(store), "molecules"), settings, lambda: nullcontext(server.grpc))


def test_each_file_is_scored_once_across_restarts_and_bad_ones_are_set_aside(start, store, tmp_path):
    (tmp_path / "inbox/good.sdf").write_text(TEXT)
    (tmp_path / "inbox/page.sdf").write_text("<html>Busy</html>")
    (tmp_path / "inbox/junk.sdf").write_text("junk\n$$$$\n")
    start().step()
    catalog = Catalog.open(str(store), "molecules")
    first = ledger(catalog)
    assert len((tmp_path / "results/good.sdf.csv").read_text().splitlines()) == 21
    assert (
        "web page" in (tmp_path / "results/page.sdf.error.txt").read_text()
        and "not an SDF record" in first["junk.sdf"].reason
    )
    assert "set aside" in call("status", store=store).text
    (tmp_path / "inbox/good.sdf").touch()
    start().step()
    assert ledger(catalog) == first


def test_a_half_written_file_waits(start, tmp_path):
    watcher, packed = start(), gzip.compress(TEXT.encode())
    (tmp_path / "inbox/closed.sdf").write_text(TEXT[:5000])
    (tmp_path / "inbox/packed.sdf.gz").write_bytes(packed[:500])
    with (tmp_path / "inbox/open.sdf").open("w") as file:
        print(sample_records()[0], end="", file=file, flush=True)
        watcher.step()
        assert not (tmp_path / "results").exists()
        file.writelines(sample_records()[1:20])
    (tmp_path / "inbox/closed.sdf").write_text(TEXT)
    (tmp_path / "inbox/packed.sdf.gz").write_bytes(packed)
    watcher.step()
    assert [len(path.read_text().splitlines()) for path in (tmp_path / "results").iterdir()] == [21] * 3


def test_the_command_watches_a_bucket_prefix_and_stops_on_sigterm(store, bucket):
    catalog = Catalog.open(str(store), "molecules")
    with running(
        command_line("predict", "--watch", "--store", store, "--input", f"{bucket}/inbox/"),
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        for name in ("a.sdf", "b.sdf"):
            open_store(bucket).write(f"inbox/{name}", TEXT.encode())
            eventually(lambda name=name: name in ledger(catalog))
        process.terminate()
        assert process.wait() == 143
        assert process.stderr.read().count("out of domain") == 2
