"""A real MinIO server on loopback."""

import os
import secrets
import shutil
import signal
import subprocess

import requests
from minio import Minio

from tests.support.product import eventually, free_port


class MinioServer:
    def __init__(self, folder):
        self.folder, self.port, self.password = folder, free_port(), secrets.token_hex(12)
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": self.password,
        }
        self.client = Minio(f"127.0.0.1:{self.port}", "tester", self.password, secure=False)

    def start(self):
        binary = shutil.which("minio")
        assert binary, "minio is not on PATH; `make test` installs it"
        settings = {
            "MINIO_ROOT_USER": "tester",
            "MINIO_ROOT_PASSWORD": self.password,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        command = [binary, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", str(self.folder)]
        self.process = subprocess.Popen(
            command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        eventually(self._is_ready)

    def _is_ready(self):
        try:
            return requests.get(f"{self.url}/minio/health/cluster", timeout=2).ok
        except requests.RequestException:
            return False

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def new_bucket(self):
        name = f"test-{secrets.token_hex(4)}"
        self.client.make_bucket(name)
        return f"s3://{name}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
