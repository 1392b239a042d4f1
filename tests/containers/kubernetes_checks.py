"""The manifests on a control plane without nodes, with their Pods run under podman. The checks go in order."""

import json
import subprocess

import pytest
import requests

from tests.containers.pods import Node, get, kubectl, secret
from tests.support.product import ROOT, call, code_blocks, eventually
from tests.support.servers import served_version

JOBS = ("predictor", "trainer", "preprocessor", "extractor")
FLINK = ("flink-jobmanager", "flink-taskmanager", "flink-job-server")
ROLES = ("root", "writer", "reader")


def pods():
    labelled = [(pod["metadata"]["labels"], pod) for pod in get("pods")["items"]]
    return {
        labels["job-name"] if labels["app"] == "on-flink" else labels["app"]: pod
        for labels, pod in labelled
        if "deletionTimestamp" not in pod["metadata"]
    }


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    return Node(tmp_path_factory.mktemp("volumes"))


def test_applying_twice_warns_of_nothing_and_creates_every_pod():
    for _ in range(2):
        result = subprocess.run(["kubectl", "apply", "-f", "k8s/"], cwd=ROOT, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
    eventually(lambda: set(pods()) == {"bootstrap", "minio", "serving", *JOBS})
    assert get("namespace", "molbeam")["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    containers = [
        container
        for pod in pods().values()
        for kind in ("initContainers", "containers")
        for container in pod["spec"].get(kind, [])
    ]
    assert all(set(container["resources"]) == {"requests", "limits"} for container in containers)


def test_the_bootstrap_works_with_its_own_role_and_keeps_existing_passwords(node, tmp_path):
    cluster = json.loads(kubectl("config", "view", "--flatten", "-o", "json").stdout)["clusters"][0]["cluster"]
    files = {
        "token": kubectl("create", "token", pods()["bootstrap"]["spec"]["serviceAccountName"], check=True).stdout,
        "namespace": "molbeam",
        "ca.crt": subprocess.check_output(["base64", "-d"], input=cluster["certificate-authority-data"], text=True),
    }
    tmp_path.chmod(0o755)
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    host, port = cluster["server"].removeprefix("https://").split(":")
    passwords = []
    for _ in range(2):
        variables = (f"--env=KUBERNETES_SERVICE_HOST={host}", f"--env=KUBERNETES_SERVICE_PORT={port}")
        node.start(
            pods()["bootstrap"], *variables, f"--volume={tmp_path}:/var/run/secrets/kubernetes.io/serviceaccount:ro"
        )
        status, log = node.finish("bootstrap")
        assert status == 0, log
        passwords.append({secret(f"store-{role}")["SECRET_ACCESS_KEY"] for role in ROLES})
    assert passwords[0] == passwords[1] and len(passwords[0]) == 3
    assert kubectl("auth", "can-i", "get", "secrets", "--as=system:serviceaccount:molbeam:bootstrap").stdout == "no\n"


def test_all_pods_started_at_once_run_to_the_end(node):
    for name in ("serving", *JOBS):  # the store comes last, and the phases in reverse
        node.start(pods()[name])
    assert not node.passes("serving", "readinessProbe")
    node.start(pods()["minio"])
    for name in reversed(JOBS):
        status, log = node.finish(name)
        assert status == 0, log
    print(log)
    assert node.passes("serving", "readinessProbe") and served_version("http://127.0.0.1:8501") == 1


def test_the_documented_status_and_backup_work_with_the_writers_key(tmp_path):
    blocks = [block for block in code_blocks("docs/kubernetes.md", "sh") if "AWS_SECRET_ACCESS_KEY" in block]
    # The store's port is on loopback already, and there is no kubelet to forward it.
    lines = [line for line in "".join(blocks).splitlines() if "port-forward" not in line]
    script = "\n".join([f"export MC_CONFIG_DIR={tmp_path}/mc", *lines])
    assert b"live" in subprocess.check_output(["bash", "-ec", script], cwd=tmp_path)
    assert call("predict", store=tmp_path / "backup", force=True).data["records"] == 2000


def test_a_rerun_replaces_the_jobs_alone_and_a_failure_ends_every_later_phase(node):
    before = {name: pod["metadata"]["uid"] for name, pod in pods().items()}
    kubectl("patch", "configmap", "molbeam", "-p", json.dumps({"data": {"MOLBEAM_SOURCE": "/absent.sdf"}}), check=True)
    subprocess.run(["make", "-s", "k8s-rerun"], cwd=ROOT, check=True)
    eventually(lambda: set(pods()) == set(before))
    assert {name for name, pod in pods().items() if pod["metadata"]["uid"] != before[name]} == set(JOBS)
    assert get("configmap", "molbeam")["data"]["MOLBEAM_RUN_ID"] != "first"
    node.start(pods()["minio"])  # a restarted store keeps its data and its users
    for name in JOBS:
        node.start(pods()[name])
    for name in JOBS:
        status, log = node.finish(name)
        assert status == 2 and "Found no file at /absent.sdf" in log, log
    assert subprocess.run(["kubectl", "apply", "-f", "k8s/"], cwd=ROOT).returncode == 0


def test_the_flink_jobs_replace_the_local_ones_and_run_on_the_cluster(node):
    settings = {"MOLBEAM_SOURCE": "", "MOLBEAM_NAME": "on-flink"}
    kubectl("patch", "configmap", "molbeam", "-p", json.dumps({"data": settings}), check=True)
    (documented,) = (block for block in code_blocks("docs/scaling.md", "sh") if "k8s/flink/" in block)
    result = subprocess.run(["bash", "-ec", documented], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    eventually(lambda: {*JOBS, *FLINK} <= set(pods()))
    # These pods share one network, which has room for one task manager, so it gets the slots of both.
    current = json.loads(json.dumps(pods()).replace("numberOfTaskSlots: 2", "numberOfTaskSlots: 4"))
    for name in (*FLINK, *JOBS):
        node.start(current[name])
    for name in reversed(JOBS):
        status, log = node.finish(name)
        assert status == 0, log
    assert "2,000 predictions" in log
    assert [job["status"] for job in requests.get("http://127.0.0.1:8081/jobs").json()["jobs"]] == ["FINISHED"] * 5


def test_the_optional_parts_are_accepted_without_a_warning():
    kubectl("delete", "job", *JOBS, check=True)
    overlay = kubectl(
        "kustomize", "--load-restrictor", "LoadRestrictionsNone", ROOT / "k8s/own-bucket", check=True
    ).stdout
    assert "registry.example.com/molbeam/trainer:0.1.0" in overlay and "s3://your-bucket" in overlay
    results = [kubectl("apply", "--dry-run=server", "-f", "-", input=overlay)]
    results += [kubectl("apply", "-f", ROOT / "k8s" / part) for part in ("nightly", "watch")]
    results.append(kubectl("create", "job", "tonight", "--from=cronjob/nightly"))
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 4
    eventually(lambda: {"nightly", "watcher"} <= set(pods()))
