"""Runs a Pod, as the API server stores it, under podman: its commands, environment, mounts and security settings."""

import base64
import json
import os
import re
import subprocess

from tests.support.product import eventually

SERVICE_ADDRESS = "127.0.0.2"


def kubectl(*arguments, **options):
    return subprocess.run(["kubectl", "-n", "molbeam", *map(str, arguments)], capture_output=True, text=True, **options)


def get(*what):
    return json.loads(kubectl("get", *what, "-o", "json", check=True).stdout)


def podman(*arguments, check=True):
    environment = {name: value for name, value in os.environ.items() if name != "DOCKER_CONFIG"}
    result = subprocess.run(
        ["podman", *map(str, arguments)], capture_output=True, text=True, timeout=900, env=environment
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def secret(name):
    return {key: base64.b64decode(value).decode() for key, value in get("secret", name)["data"].items()}


def _environment(container):
    values = {}
    for source in container.get("envFrom", []):
        data = (
            secret(source["secretRef"]["name"])
            if "secretRef" in source
            else get("configmap", source["configMapRef"]["name"])["data"]
        )
        values |= {source.get("prefix", "") + key: value for key, value in data.items()}
    for variable in container.get("env", []):
        reference = variable.get("valueFrom", {}).get("secretKeyRef")
        values[variable["name"]] = secret(reference["name"])[reference["key"]] if reference else variable["value"]
    return values


class Node:
    """Every pod shares this process's network, with each Service's name pointing at loopback."""

    def __init__(self, folder):
        self.folder, self.containers = folder, {}

    def start(self, pod, *extra):
        containers = [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]
        # A Service sends nothing to a pod until its start-up hook has run.
        ports = [port["containerPort"] for container in containers for port in container.get("ports", [])]
        rules = [f"OUTPUT -p tcp -d {SERVICE_ADDRESS} --dport {port} -j REJECT".split() for port in ports]
        for rule in rules:
            subprocess.run(["iptables", "-I", *rule], check=True)
        for container in containers:
            self._start_container(pod, container, extra)
        for rule in rules:
            subprocess.run(["iptables", "-D", *rule], check=True)

    def _start_container(self, pod, container, extra):
        user, security, name = pod["spec"]["securityContext"], container["securityContext"], container["name"]
        hosts = [f"--add-host={service['metadata']['name']}:{SERVICE_ADDRESS}" for service in get("services")["items"]]
        claims = {
            volume["name"]: volume["persistentVolumeClaim"]["claimName"]
            for volume in pod["spec"].get("volumes", [])
            if "persistentVolumeClaim" in volume
        }
        environment, mounts = _environment(container), []
        for mount in container.get("volumeMounts", []):
            if not mount["name"].startswith("kube-api-access"):
                volume = claims.get(mount["name"], f"{pod['metadata']['name']}/{mount['name']}")
                folder = self.folder / volume / mount.get("subPath", "")
                folder.mkdir(parents=True, exist_ok=True)
                subprocess.run(["install", "-d", "-m", "2775", "-g", str(user["fsGroup"]), folder], check=True)
                mounts.append(f"--volume={folder}:{mount['mountPath']}{':ro' * mount.get('readOnly', False)}")

        def expanded(words):
            return [re.sub(r"\$\((\w+)\)", lambda match: environment.get(match[1], match[0]), word) for word in words]

        podman("rm", "-f", name)
        podman(
            *("run", "-d", "--name", name, "--network=host", "--pull=never", *hosts, *mounts, *extra),
            f"--user={user['runAsUser']}:{user['runAsGroup']}",
            *(["--read-only", "--read-only-tmpfs=false"] if security.get("readOnlyRootFilesystem") else []),
            *([] if security["allowPrivilegeEscalation"] else ["--security-opt=no-new-privileges"]),
            *(f"--cap-drop={capability}" for capability in security["capabilities"]["drop"]),
            *(f"--env={key}={value}" for key, value in environment.items()),
            *([f"--entrypoint={json.dumps(expanded(container['command']))}"] if "command" in container else []),
            container["image"] if container["image"].startswith("docker.io/") else f"docker.io/{container['image']}",
            *expanded(container.get("args", [])),
        )
        self.containers[name] = container
        if hook := container.get("lifecycle", {}).get("postStart"):
            podman("exec", name, *hook["exec"]["command"])
        if "startupProbe" in container:
            eventually(lambda: self.passes(name, "startupProbe"))

    def passes(self, name, probe):
        return podman("exec", name, *self.containers[name][probe]["exec"]["command"], check=False).returncode == 0

    def finish(self, name):
        """Its exit status and its log."""
        status, log = int(podman("wait", name).stdout), podman("logs", name)
        return status, log.stdout + log.stderr
