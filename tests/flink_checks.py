"""The preprocessor and the predictor on a real Flink cluster, against real MinIO. Run with `make test-flink`."""

import gzip
import os
import sys
import threading
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest

from molbeam.catalog import Catalog
from molbeam.manifests import DatasetManifest
from molbeam.recipes.taxi import Taxi
from molbeam.store import open_store
from molbeam_serving.embedded.server import serving
from molbeam_trainer.dataset import Dataset
from tests.support.product import ROOT, call, cli, eventually, free_port, json_lines, running, sample_records


class Flink:
    """The job server runs a cluster in its own process. Its workers are separate processes, from a worker pool."""

    def __init__(self, stack, folder, environment):
        self.scratch, jobs, pool = folder / "scratch", free_port(), free_port()
        log = stack.enter_context((folder / "flink.log").open("w"))
        options = {"stdout": log, "stderr": log, "cwd": folder, "env": os.environ | environment}
        ports = [
            f"--job-port={jobs}",
            "--artifact-port=0",
            "--expansion-port=0",
            f"--artifacts-dir={folder}/artifacts",
            f"--flink-conf-dir={ROOT}/services/flink/conf",
        ]
        stack.enter_context(running(["java", "-Xmx3g", "-jar", os.environ["FLINK_JOB_SERVER_JAR"], *ports], **options))
        command = [sys.executable, "-m", "apache_beam.runners.worker.worker_pool_main", f"--service_port={pool}"]
        self.pool = psutil.Process(stack.enter_context(running(command, **options)).pid)
        stack.callback(self.kill_workers)
        eventually(lambda: "Job server now running" in (folder / "flink.log").read_text())
        self.flags = [
            "--scratch",
            self.scratch,
            "--",
            "--runner=PortableRunner",
            f"--job_endpoint=127.0.0.1:{jobs}",
            "--parallelism=2",
        ]
        self.flags += [
            "--environment_type=EXTERNAL",
            f"--environment_config=127.0.0.1:{pool}",
        ]

    def kill_workers(self):
        workers = self.pool.children(recursive=True)
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        return len(workers)

    def run(self, *arguments, kill_after=None):
        """`kill_after` is a pattern in scratch. The workers are killed when the first such file appears."""
        killed = []

        def kill_in_mid_job():
            eventually(lambda: any(self.scratch.glob(f"*/{kill_after}")), 300)
            killed.append(self.kill_workers())

        if kill_after:
            threading.Thread(target=kill_in_mid_job, daemon=True).start()
        result = cli(*arguments, *self.flags)
        assert not kill_after or killed[0] > 0
        return result


@pytest.fixture(scope="module")
def flink(minio_server, tmp_path_factory):
    with ExitStack() as stack:
        yield Flink(stack, tmp_path_factory.mktemp("flink"), minio_server.environment)


def write_inputs(recipe, folder):
    """One file large enough to be cut into chunks and shared by the workers, and some small ones."""
    header, _, trips = gzip.decompress(Taxi.sample.read_bytes()).decode().partition("\n")
    texts = (
        ["".join(sample_records()) * copies for copies in (18, 1, 1)]
        if recipe == "molecules"
        else [f"{header}\n{trips * copies}" for copies in (20, 1, 1)]
    )
    folder.mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number}.{'sdf' if recipe == 'molecules' else 'csv'}.gz").write_bytes(
            gzip.compress(text.encode(), 1)
        )
    return folder


def examples(catalog, key, folder):
    manifest = catalog.require(DatasetManifest, key)
    folder.mkdir()
    dataset = Dataset(catalog, manifest, folder)
    return manifest.counts, dataset.raw("test"), dataset.learned.columns(lambda features, extras: features | extras)


@pytest.mark.parametrize(("recipe", "with_kills"), [("molecules", False), ("taxi", False), ("molecules", True)])
def test_flink_gives_what_the_local_runner_gives(flink, bucket, tmp_path, recipe, with_kills):
    inputs = write_inputs(recipe, tmp_path / "inputs")
    local = call("run", recipe, store=bucket, source=inputs, epochs=2).data["preprocess"]["key"]
    flink.run("preprocess", recipe, "--store", bucket, "--force", kill_after="*.arrow" if with_kills else None)
    catalog = Catalog.open(bucket, recipe)
    ours, theirs = (examples(catalog, key, tmp_path / key) for key in (local, f"{local}-2"))
    assert ours[0] == theirs[0] and ours[1].equals(theirs[1])
    for name, values in ours[2].items():
        if name == "quantiles":  # each sketch is within a thousandth of the true rank, and a bucket is a 240th
            assert np.abs(values - theirs[2][name]).max() <= 1
        else:
            np.testing.assert_allclose(theirs[2][name], values, rtol=1e-4, atol=1e-4, err_msg=name)

    with serving(open_store(bucket)) as server:
        call("predict", recipe, store=bucket, input=inputs, output=tmp_path / "local.jsonl", server=server.grpc)
        flags = [
            "--store",
            bucket,
            "--input",
            inputs,
            "--output",
            tmp_path / "flink.jsonl",
            "--server",
            server.grpc,
            "--force",
        ]
        flink.run("predict", recipe, *flags, kill_after="*.scored" if with_kills else None)
    expected, found = (json_lines(tmp_path / f"{name}.jsonl") for name in ("local", "flink"))
    assert [(row["source"], row["record"]) for row in found] == [(row["source"], row["record"]) for row in expected]
    difference = max(abs(one["prediction"] - other["prediction"]) for one, other in zip(found, expected, strict=True))
    print(f"{recipe}: {len(found):,} predictions, the largest difference {difference:g}")
    assert difference <= 1e-5


def test_a_job_server_that_beam_starts_ends_with_the_command(tmp_path):
    call("extract", store=tmp_path / "molbeam-store")
    flags = ["--runner=FlinkRunner", "--flink_version=1.20", "--parallelism=2", "--environment_type=LOOPBACK"]
    jar = f"--flink_job_server_jar={os.environ['FLINK_JOB_SERVER_JAR']}"
    assert "2,000 kept" in cli("preprocess", "--", *flags, jar, cwd=tmp_path).stdout
    assert [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(tmp_path)] == []
