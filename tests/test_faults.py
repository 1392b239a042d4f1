"""Kills, outages and damage, on a real MinIO. Whatever happens, a rerun must end as an undisturbed run does."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time

import pytest

from molbeam import registry
from molbeam.catalog import Catalog
from molbeam.learning import training
from molbeam.manifests import DatasetManifest, ModelManifest, PredictionsManifest, RawManifest
from molbeam_trainer.checkpoints import StoredCheckpoints
from tests.support import servers
from tests.support.minio import MinioServer
from tests.support.product import call, cli, command_line, eventually, free_port, json_lines, running, sample_records

PHASES = ("extract", "preprocess", "train", "predict")
KINDS = (RawManifest, DatasetManifest, ModelManifest, PredictionsManifest)
# Interleaved, so that the first few already cover every phase.
FAULTS = [
    ("train", "kill"), ("preprocess", "restart"), ("predict", "server restart"), ("extract", "kill"),
    ("preprocess", "kill"), ("predict", "kill"), ("train", "503"), ("predict", "server stall"),
    ("train", "kill"), ("extract", "restart"), ("preprocess", "kill"), ("predict", "503"),
    ("preprocess", "stall"), ("predict", "kill"), ("train", "restart"), ("extract", "kill"),
    ("preprocess", "503"), ("train", "kill"), ("predict", "restart"), ("train", "stall"),
]  # fmt: skip


def answers(path):
    return [{name: value for name, value in row.items() if name != "model_version"} for row in json_lines(path)]


class Stack:
    """Runs phases as separate processes against MinIO, behind a proxy that can refuse, and a separate model server."""

    def __init__(self, folder, minio, proxy):
        self.folder, self.minio, self.proxy, self.port = folder, minio, proxy, free_port()
        self.store = minio.new_bucket()
        (folder / "library").mkdir()
        (folder / "tmp").mkdir()
        for part in range(8):
            (folder / f"library/{part}.sdf").write_text("".join(sample_records()[part::8]))
        self.environment = (
            os.environ
            | minio.environment
            | {"AWS_ENDPOINT_URL": proxy.url, "MOLBEAM_STORE": self.store, "TMPDIR": str(folder / "tmp")}
        )
        self.flags = {
            "extract": ["--source", folder / "library"],
            "preprocess": [],
            "train": ["--epochs", 30],
            "predict": ["--server", f"127.0.0.1:{self.port}", "--output", folder / "out.jsonl"],
        }
        self.server = None

    def serve(self, name):
        self.stop_serving()
        command = command_line("serve", "--name", name, "--port", self.port, "--rest-port", 0)
        self.server = subprocess.Popen(command, env=self.environment, stderr=subprocess.DEVNULL)

    def stop_serving(self):
        if self.server:
            self.server.kill()
            self.server.wait()

    def start(self, phase, name, run):
        command = command_line(phase, "--name", name, "--run-id", run, "--wait", 60, *self.flags[phase])
        return running(
            command,
            env=self.environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def inject(self, fault, process, name):
        if fault == "kill":
            os.killpg(process.pid, signal.SIGKILL)
        elif fault == "restart":
            self.minio.kill()
            self.minio.start()
        elif fault == "server restart":
            self.serve(name)
        elif fault == "503":
            self.proxy.refusing.set()
            time.sleep(3)
            self.proxy.refusing.clear()
        else:
            stalled = self.server if fault == "server stall" else self.minio.process
            stalled.send_signal(signal.SIGSTOP)
            time.sleep(3)
            stalled.send_signal(signal.SIGCONT)

    def run_phase(self, phase, name, faults, chance, seconds):
        """Returns how long a whole run of the phase took. Each fault strikes a process that is still at work."""
        catalog, kind = Catalog.open(self.store, name), KINDS[PHASES.index(phase)]
        pending = list(faults)
        while True:
            started = time.monotonic()
            with self.start(phase, name, "run") as process:
                if pending:
                    record = catalog.key(f"runs/run/{phase}.json")
                    eventually(
                        lambda record=record: (
                            process.poll() is not None or b"running" in (catalog.store.read(record) or b"")
                        )
                    )
                    time.sleep(chance.random() * seconds)
                    if process.poll() is None:
                        self.inject(fault := pending.pop(0), process, name)
                        print(f"{name}: {phase}: {fault} after {time.monotonic() - started:.1f} s")
                        if fault == "kill":
                            assert_nothing_partial_looks_finished(catalog, self.folder)
                            catalog.store.delete(record)
                            continue
                assert process.wait() == 0, process.stderr.read()
            if not pending:
                return time.monotonic() - started
            # The phase finished before its next fault, so its output goes and it runs again.
            catalog.delete_below(kind.kind)
            catalog.store.delete(catalog.key(f"runs/run/{phase}.json"))
            seconds *= 0.8
            if phase == "train":
                catalog.store.delete(catalog.key("live.json"))

    def run(self, name, faults=(), chance=None, seconds=None):
        (self.folder / "out.jsonl").unlink(missing_ok=True)
        took = {}
        for phase in PHASES:
            if phase == "predict":
                self.serve(name)
            took[phase] = self.run_phase(
                phase, name, [fault for at, fault in faults if at == phase], chance, seconds and seconds[phase]
            )
        return [row | {"model": None} for row in answers(self.folder / "out.jsonl")], took


def assert_nothing_partial_looks_finished(catalog, folder):
    for kind in KINDS:
        for manifest in filter(None, (catalog.manifest(kind, key) for key in catalog.children(kind.kind))):
            for file in manifest.files.values():
                with catalog.verified(manifest.folder, file) as path:
                    assert path.stat().st_size == file.size
    assert not (folder / "out.jsonl").exists() or len(json_lines(folder / "out.jsonl")) == len(sample_records())


def test_every_disturbed_run_ends_with_the_undisturbed_predictions(request, tmp_path, monkeypatch):
    faults = list(itertools.islice(itertools.cycle(FAULTS), request.config.getoption("--faults")))
    with (
        MinioServer(tmp_path / "minio") as minio,
        servers.serving(servers.Proxy, target=minio.port, refusing=threading.Event()) as proxy,
    ):
        for name, value in minio.environment.items():
            monkeypatch.setenv(name, value)
        stack = Stack(tmp_path, minio, proxy)
        try:
            expected, seconds = stack.run("undisturbed")
            assert len(expected) == len(sample_records())
            for start in range(0, len(faults), 8):
                found, _ = stack.run(f"disturbed-{start}", faults[start : start + 8], random.Random(start), seconds)
                assert found == expected
        finally:
            stack.stop_serving()


@pytest.fixture
def undisturbed(trained, store, tmp_path):
    """The settings of the trained store's run, and a check that repeating it still gives its predictions."""
    settings = {"store": store, "source": trained / "library.sdf", "epochs": 20, "output": tmp_path / "out.jsonl"}
    call("run", **settings)
    expected = answers(settings["output"])

    def rerun():
        settings["output"].unlink()
        summary = call("run", **settings)
        assert summary.exit_status == 0 and answers(settings["output"]) == expected
        return summary.data

    return rerun


def test_training_resumes_from_its_checkpoint_to_the_same_model(undisturbed, store, monkeypatch):
    for name in ("models", "predictions"):
        shutil.rmtree(store / "molecules" / name)
    (store / "molecules/live.json").unlink()
    steps, save = [], StoredCheckpoints.save

    def die_at_step_70(checkpoints, stage, position, arrays):
        save(checkpoints, stage, position, arrays)
        steps.append(position.step)
        if position.step == 70:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(StoredCheckpoints, "save", die_at_step_70)
    with pytest.raises(KeyboardInterrupt):
        call("train", store=store, epochs=20)
    undisturbed()
    assert steps == list(range(1, steps[-1] + 1)) and steps[-1] > 100
    assert not (store / "molecules/checkpoints").exists()


@pytest.mark.parametrize(
    ("pattern", "damage", "downstream"),
    [
        ("raw/files/*", "flip", ["predictions"]),
        ("datasets/*/*/train/*", "flip", ["models", "predictions", "live.json"]),
        ("raw/*/manifest.json", "flip", []),
        ("datasets/*/manifest.json", "flip", []),
        ("models/1/variables/*.data-*", "flip", ["predictions"]),
        ("models/1/saved_model.pb", "delete", []),
        ("predictions/*/*/part-*", "flip", []),
    ],
)
def test_a_damaged_stored_file_is_made_again(undisturbed, store, pattern, damage, downstream):
    (path,) = (store / "molecules").glob(pattern)
    if damage == "delete":
        path.unlink()
    else:
        path.write_bytes(b"?" + path.read_bytes()[1:-1] + b"?")
    for name in downstream:  # so that the rerun has to read the damaged file
        subprocess.run(["rm", "-r", store / "molecules" / name], check=True)
    summary = undisturbed()
    catalog = Catalog.open(str(store), "molecules")
    assert catalog.is_intact(registry.live_model(catalog)) and summary["train"]["live"]


@pytest.mark.parametrize("phase", PHASES)
def test_a_disk_that_takes_no_more_is_explained_and_loses_nothing(undisturbed, trained, store, phase):
    flags = {"extract": ["--source", trained / "library.sdf"], "train": ["--epochs", 20]}.get(phase, [])
    before = json.loads((store / "molecules/live.json").read_text())
    assert "disk is full" in cli(phase, "--store", store, "--force", *flags, status=2, ulimit="-f 20").stderr
    assert json.loads((store / "molecules/live.json").read_text()) == before
    undisturbed()
