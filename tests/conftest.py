import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from molbeam import runtime
from tests.support import product
from tests.support.minio import MinioServer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# No test may find the developer's own store, keys or cloud project.
for name in list(os.environ):
    if name.startswith(("MOLBEAM_", "AWS_", "GOOGLE_")):
        del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3")
runtime.configure()  # so that a phase called here computes exactly what the command does


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="the folder of real data")
    parser.addoption("--faults", type=int, default=4, help="how many kills and outages to inject")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--data") is None:
        items[:] = [item for item in items if not item.get_closest_marker("real_data")]


@pytest.fixture(scope="session")
def data(request):
    folder = request.config.getoption("--data").resolve()
    assert folder.is_dir(), f"--data {folder} is not a folder"
    return folder


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with MinioServer(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(minio_server, monkeypatch):
    """The address of a new, empty bucket, with the environment set up to reach it."""
    for name, value in minio_server.environment.items():
        monkeypatch.setenv(name, value)
    return minio_server.new_bucket()


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with `library.sdf` and a `store` in which version 1 of `molecules` has learned from it. Read only."""
    folder = tmp_path_factory.mktemp("trained")
    (folder / "library.sdf").write_text("".join(product.sample_records()))
    product.call("run", store=folder / "store", source=folder / "library.sdf", epochs=20)
    return folder


@pytest.fixture
def store(trained, tmp_path):
    """A copy of the trained store, to change."""
    return shutil.copytree(trained / "store", tmp_path / "store")
