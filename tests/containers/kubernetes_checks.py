"""The manifests on a control plane without nodes, with their Pods run under podman. The checks go in order."""

import json
import subprocess

import pytest

from tests.containers.pods import Node, get, kubectl, secret
from tests.support.product import ROOT, eventually
from tests.support.servers import served_version

JOBS = ("predictor", "trainer", "preprocessor", "extractor")
ROLES = ("root", "writer", "reader")


def pods():
    return {
        pod["metadata"]["labels"]["app"]: pod
        for pod in get("pods")["items"]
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


def test_the_optional_parts_are_accepted_without_a_warning():
    kubectl("delete", "job", *JOBS, check=True)
    overlay = kubectl(
        "kustomize", "--load-restrictor", "LoadRestrictionsNone", ROOT / "k8s/own-bucket", check=True
    ).stdout
    assert "registry.example.com/molbeam/trainer:0.1.0" in overlay and "s3://your-bucket" in overlay
    results = [kubectl("apply", "--dry-run=server", "-f", "-", input=overlay)]
    results += [kubectl("apply", "-f", ROOT / "k8s" / part) for part in ("nightly", "watch", "flink")]
    results.append(kubectl("create", "job", "tonight", "--from=cronjob/nightly"))
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 5
    eventually(
        lambda: (
            {"nightly", "watcher", "flink-jobmanager", "flink-taskmanager", "flink-job-server", "on-flink"}
            <= set(pods())
        )
    )
