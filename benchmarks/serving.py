"""Latency and throughput of the embedded server, for one caller on loopback. These are not TF Serving's figures."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import requests

from benchmarks.measuring import describe_machine, heading, molbeam, row, timed
from molbeam import reading, records, registry, rest, sources
from molbeam.catalog import Catalog
from molbeam.recipes import BUILT_IN, Need, find_recipe
from molbeam_predictor.client import ModelClient

BATCHES = {1: 500, 32: 100, 1000: 20}  # records in a call, and calls


def measure(name, store, grpc_address, url):
    kind, model = find_recipe(name), registry.live_model(Catalog.open(store, name))
    recipe, names = kind(kind.settings_class()), frozenset(model.signatures["serving_default"].inputs)
    table = records.stacked(
        reading.read(recipe, sources.input_files([str(kind.sample)], (), ""), Need("predict", names))
    )
    client, session, inputs = (
        ModelClient(grpc_address, name, model.version),
        requests.Session(),
        recipe.inputs_named(names),
    )

    def post(body):
        session.post(f"{url}/v1/models/{name}:predict", data=body).raise_for_status()

    for size, calls in BATCHES.items():
        batches = [table.slice(number * size % (len(table) - size), size) for number in range(calls + 1)]
        prepared = {
            "gRPC": [partial(client.predict, "serving_default", records.tensors(batch, inputs)) for batch in batches],
            "REST": [partial(post, rest.body(batch, inputs)) for batch in batches],
        }
        for api, actions in prepared.items():
            seconds = np.array([timed(action) for action in actions][1:])
            median, slow = np.percentile(seconds * 1000, [50, 99])
            row(name, api, size, f"{median:.1f}", f"{slow:.1f}", f"{size / seconds.mean():,.0f}")


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    describe_machine()
    with tempfile.TemporaryDirectory() as store:
        for name in BUILT_IN:
            for phase, *flags in (
                ["extract"],
                ["preprocess"],
                ["train", "--epochs", 2, *["--geometry", "on"] * (name == "structures")],
            ):
                molbeam(phase, name, "--store", Path(store), *flags)
        command = [sys.executable, "-m", "molbeam_cli", "serve", "--store", store, "--port", "0", "--rest-port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                words = next(line for line in server.stderr if "gRPC on" in line).replace(",", "").split()
                heading(
                    "The embedded server",
                    "Model",
                    "API",
                    "Records a call",
                    "Median ms",
                    "99th percentile ms",
                    "Records/s",
                )
                for name in BUILT_IN:
                    measure(name, store, words[3], words[6])
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
