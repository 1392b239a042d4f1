"""Keeps a folder for TF Serving in step with every live version in the store."""

import argparse
from pathlib import Path

from molbeam import console
from molbeam.process import run_to_exit
from molbeam.settings import Settings
from molbeam.store import open_store
from molbeam_serving.sync import Mirror, rest_availability


def main() -> None:
    parser = argparse.ArgumentParser("python -m molbeam_serving", description=__doc__)
    parser.add_argument("--store", help="A folder, or s3://bucket/prefix. Default: MOLBEAM_STORE.")
    parser.add_argument("--models", type=Path, default=Path("/served"), help="The folder that the server reads.")
    parser.add_argument("--status-url", default="http://127.0.0.1:8501", help="The server's REST address.")
    flags = parser.parse_args()
    console.set_up(verbose=False)
    store = open_store(flags.store or Settings.load({}).store)
    console.log.info("sync: mirroring %s into %s", store.address, flags.models)
    flags.models.mkdir(parents=True, exist_ok=True)
    (flags.models / "monitoring.config").write_text("prometheus_config { enable: true }\n")
    Mirror(store, flags.models, rest_availability(flags.status_url)).run_forever()


run_to_exit(main)
