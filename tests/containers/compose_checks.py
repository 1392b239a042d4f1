"""The real compose.yaml, under plain `docker compose`. The checks build on each other, in order."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import requests

from tests.support.product import ROOT, call, code_blocks, eventually, sample_records
from tests.support.servers import ASPIRIN_COUNTS, load_on, served_version

PHASES = ("extractor", "preprocessor", "trainer", "predictor")
FLINK = ("flink-jobmanager", "flink-taskmanager", "flink-job-server", "flink-workers")
REST = "http://127.0.0.1:8501"


class Stack:
    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {"COMPOSE_PROJECT_NAME": "molbeam-checks", "MOLBEAM_DATA": str(folder)}

    def compose(self, *arguments, check=True, **variables):
        result = subprocess.run(
            ["docker", "compose", *arguments],
            cwd=ROOT,
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=1500,
        )
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def state(self, service):
        identifier = self.compose("ps", "-aq", service).stdout.strip()
        return json.loads(subprocess.check_output(["docker", "inspect", identifier]))[0]["State"]

    def log(self, service):
        result = self.compose("logs", "--no-log-prefix", service)
        return result.stdout + result.stderr

    def start(self, check=True, **variables):
        """Docker keeps a container whose configuration is unchanged. Podman's API makes Compose replace it anyway."""
        lasting = ("config", "--hash", "minio,sync,serving")
        assert self.compose(*lasting, **variables).stdout == self.compose(*lasting).stdout != ""
        self.compose("rm", "-f", *PHASES)
        return self.compose("up", "-d", "--no-build", "--no-recreate", check=check, **variables)

    def up(self, **variables):
        self.start(**variables)
        eventually(lambda: self.state("predictor")["Status"] == "exited", 600)
        assert [self.state(phase)["ExitCode"] for phase in PHASES] == [0] * 4, self.log("predictor")

    def molbeam(self, *arguments):
        return self.compose("run", "--rm", "-T", "--user", f"{os.getuid()}:{os.getgid()}", "molbeam", *arguments).stdout

    def python(self, service, code):
        return self.compose(
            "run", "--rm", "-T", "--no-deps", "--entrypoint", "python", service, "-c", code, check=False
        )


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    folder.chmod(0o755)
    (folder / "library.sdf").write_text("".join(sample_records()))
    (folder / "small.sdf").write_text("".join(sample_records()[:100]))
    stack = Stack(folder)
    stack.compose("--profile", "*", "down", "-v")
    yield stack
    stack.compose("--profile", "*", "down", "-v")


def test_the_first_up_ends_with_scores_a_place_and_a_curl_line_that_works(stack):
    stack.up()
    print(log := stack.log("predictor"))
    assert "test: MAE" in log and "s3://molbeam/molecules/predictions/" in log
    reply = subprocess.check_output(re.search(r"curl .*", log)[0], shell=True)
    assert json.loads(reply)["predictions"][0]["in_domain"]


def test_rest_and_grpc_conform(stack):
    addresses = {"TF_SERVING_REST": REST, "TF_SERVING_GRPC": "127.0.0.1:8500"}
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests/test_conformance.py"],
        cwd=ROOT,
        env=os.environ | addresses,
        check=True,
    )
    if os.environ["SERVING_IMAGE_IS"] == "real":
        assert ":tensorflow:serving:request_count" in requests.get(f"{REST}/monitoring/prometheus/metrics").text


def test_the_predictions_are_in_a_private_bucket_that_serving_can_only_read(stack):
    store = "from molbeam.store import open_store; store = open_store('s3://molbeam'); "
    assert ".parquet" in stack.python("sync", store + "print(store.entries('molecules/predictions'))").stdout
    assert "AccessDenied" in stack.python("sync", store + "store.write('x', b'')").stderr
    assert requests.get("http://127.0.0.1:9000/molbeam/molecules/live.json").status_code == 403
    services = json.loads(stack.compose("--profile", "*", "config", "--format", "json").stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_the_light_images_hold_no_tensorflow_and_nothing_runs_as_root(stack):
    for service in (*PHASES, "sync"):
        facts = stack.python(
            service,
            "import os, importlib.util as u; print(os.getuid(), bool(u.find_spec('tensorflow')), "
            "os.access('/app', os.W_OK))",
        )
        assert facts.stdout.split() == ["10001", str(service not in ("extractor", "sync")), "False"]


def test_a_second_up_after_a_stop_skips_finished_work(stack):
    stack.compose("stop", "sync")
    assert stack.state("sync")["ExitCode"] == 143  # not 137, so it did not have to be killed
    stack.compose("down")
    stack.up()
    assert ["already done, skipped" in stack.log(phase) for phase in PHASES] == [True] * 4
    eventually(lambda: served_version(REST) == 1)


def test_new_files_are_scored_against_the_running_stack(stack):
    stack.molbeam("predict", "--input", "small.sdf", "--output", "scored.csv")
    with (stack.folder / "scored.csv").open() as file:
        rows = list(csv.DictReader(file))
    body = stack.molbeam("request", "--input", "small.sdf")
    direct = requests.post(f"{REST}/v1/models/molecules:predict", data=body).json()["predictions"]
    assert [float(row["prediction"]) for row in rows] == pytest.approx([row["prediction"] for row in direct], abs=1e-4)
    assert len(rows) == 100


def test_versions_swap_under_load_with_no_failed_call_and_no_restart(stack):
    started = stack.state("serving")["StartedAt"]
    with load_on(REST) as calls:
        stack.up(MOLBEAM_SOURCE="/data/library.sdf")
        eventually(lambda: served_version(REST) == 2)
        stack.molbeam("promote", "--version", "1")
        eventually(lambda: served_version(REST) == 1)
        stack.molbeam("rollback")
        eventually(lambda: served_version(REST) == 2)
    print(f"{len(calls):,} calls, none failed")
    assert stack.state("serving")["StartedAt"] == started


def test_the_documented_backup_is_a_store_that_predicts(stack, tmp_path):
    (documented,) = (block for block in code_blocks("docs/compose.md", "sh") if "mc mirror" in block)
    variables = {"COMPOSE_FILE": str(ROOT / "compose.yaml"), "MC_CONFIG_DIR": str(tmp_path / "mc")}
    status = subprocess.check_output(["bash", "-ec", documented], cwd=tmp_path, env=stack.environment | variables)
    assert b"live" in status
    scored = call("predict", store=tmp_path / "backup", input=stack.folder / "small.sdf").data
    assert (scored["records"], scored["model_version"]) == (100, 2)


def test_the_watch_profile_scores_an_arriving_file(stack):
    stack.compose("up", "-d", "--no-build", "--no-deps", "watcher")
    (stack.folder / "inbox").mkdir()
    shutil.copy(stack.folder / "small.sdf", stack.folder / "inbox")
    eventually(lambda: "100 predictions" in stack.log("watcher"), 180)
    stack.compose("stop", "watcher")
    assert stack.state("watcher")["ExitCode"] == 143


def test_the_flink_profile_gives_the_local_runners_counts_and_predictions(stack):
    def on_flink(*arguments):
        return json.loads(stack.compose("run", "--rm", "-T", "on-flink", *arguments, "--json").stdout)

    stack.molbeam("predict", "--input", "/data/library.sdf", "--output", "local.csv")
    local = on_flink("preprocess")
    stack.compose("--profile", "flink", "up", "-d", "--no-build", "--no-recreate", *FLINK)
    eventually(lambda: "Job server now running" in stack.log("flink-job-server"))
    assert on_flink("preprocess", "--force")["splits"] == local["splits"] and local["skipped"]
    key = on_flink("predict", "--input", "/data/library.sdf", "--force")["key"]
    assert key in stack.molbeam("predict", "--input", "/data/library.sdf", "--output", "flink.csv")
    assert (stack.folder / "flink.csv").read_text() == (stack.folder / "local.csv").read_text()
    jobs = stack.python("on-flink", "import requests; print(requests.get('http://flink-jobmanager:8081/jobs').text)")
    assert [job["status"] for job in json.loads(jobs.stdout)["jobs"]] == ["FINISHED"] * 5
    stack.compose("--profile", "flink", "stop", *FLINK)


@pytest.mark.parametrize(
    ("name", "variables"),
    [
        (
            "structures",
            {"MOLBEAM_RECIPE": "structures", "MOLBEAM_SOURCE": "/data/small.sdf", "MOLBEAM_LABEL": "CRIPPEN_LOGP"},
        ),
        ("taxi", {"MOLBEAM_RECIPE": "taxi"}),
        ("rent", {"MOLBEAM_RECIPE": "/data/rent.py", "MOLBEAM_SOURCE": "/data/flats.csv"}),
    ],
)
def test_other_recipes_are_served_beside_the_first(stack, name, variables):
    shutil.copy(ROOT / "examples/rent.py", stack.folder)
    (stack.folder / "flats.csv").write_bytes(subprocess.check_output([sys.executable, ROOT / "examples/make_flats.py"]))
    started = stack.state("serving")["StartedAt"]
    stack.up(**variables)
    (curl,) = re.findall(rf"curl .*/{name}:predict.*", stack.log("predictor"))
    assert json.loads(subprocess.check_output(curl, shell=True))["predictions"][0]["in_domain"]
    assert stack.state("serving")["StartedAt"] == started
    assert requests.post(f"{REST}/v1/models/molecules:predict", json={"instances": [ASPIRIN_COUNTS]}).ok


def test_a_failed_phase_stops_those_after_it_and_says_why(stack):
    assert stack.start(check=False, MOLBEAM_NAME="wrong", MOLBEAM_LABEL="pKa").returncode != 0
    assert stack.state("preprocessor")["ExitCode"] == 2 and "No record has a number for `pKa`" in stack.log(
        "preprocessor"
    )
    assert [stack.state(phase)["Status"] for phase in PHASES[2:]] == ["created"] * 2


@pytest.mark.real_data
def test_pubchem_gets_the_scores_of_a_local_run(stack, data, tmp_path):
    shutil.copytree(data / "pubchem", stack.folder / "pubchem")
    stack.up(MOLBEAM_NAME="pubchem", MOLBEAM_SOURCE="/data/pubchem")
    (version,) = json.loads(stack.molbeam("status", "--name", "pubchem", "--json"))["pubchem"]["versions"]
    local = call("run", store=tmp_path, source=data / "pubchem").data["train"]["scores"]
    print(f"in containers: {version['scores']}\nlocally: {local}")
    for name in ("mae", "rmse", "coverage"):
        assert version["scores"][name]["value"] == pytest.approx(local[name]["value"], rel=0.01)
