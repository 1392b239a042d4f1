"""Scores on real data, with default settings."""

import argparse
import csv
import gzip
import random
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.measuring import describe_machine, heading, molbeam, row

COLUMNS = ("n", "MAE", "RMSE", "R²", "Coverage")


def cells(scores):
    return (
        f"{scores['n']:,}",
        *(f"{scores[name]['value']:.3f}" for name in ("mae", "rmse", "r2")),
        f"{scores['coverage']['value']:.1%}",
    )


def cost(run):
    return f"{run.seconds:.0f}", f"{run.peak_megabytes:,.0f}"


def energy(data, work, recipe):
    run = molbeam("run", recipe, "--store", work, "--source", data / "pubchem")
    trained = run.summary["train"]
    heading(f"PubChem energy, {recipe}, on the test split", *COLUMNS, "Seconds", "Peak MB")
    row(*cells(trained["scores"]), *cost(run))
    print("\nRMSE interval:", trained["scores"]["rmse"], *trained["notes"], sep="\n")
    for name, scores in trained["baselines"].items():
        print(f"{name}: MAE {scores['mae']['value']:.2f}, RMSE {scores['rmse']['value']:.2f}")


def scaffold(data, work):
    """A graph model, since geometry leaves little error for the flag to find."""
    flags = ["--split", "scaffold", "--geometry", "off", "--epochs", 6]
    run = molbeam("run", "structures", "--store", work, "--source", data / "pubchem", *flags)
    rows = pq.read_table(Path(run.summary["train"]["location"]) / "held_out.parquet")
    heading("PubChem energy on a scaffold split", "Test molecules", "n", "MAE", "Median interval width")
    for name, part in (
        ("in domain", rows.filter(rows["in_domain"])),
        ("flagged", rows.filter(pc.invert(rows["in_domain"]))),
    ):
        label, prediction, lower, upper = (
            part[column].to_numpy() for column in ("label", "prediction", "lower", "upper")
        )
        row(name, len(part), f"{np.abs(label - prediction).mean():.2f}", f"{np.median(upper - lower):.1f}")


def _solubility_runs(data, work, sources):
    scores = []
    for name, (source, seed) in sources.items():
        common = ["structures", "--store", work, "--name", name]
        run = molbeam("run", *common, "--source", source, "--label", "SOL", "--seed", seed)
        scores.append(
            molbeam("evaluate", *common, "--input", data / "solubility/solubility.test.sdf").summary["scores"]
        )
        row(name, *cells(scores[-1]), *cost(run))
    print(
        "\nmeans:",
        {name: round(np.mean([score[name]["value"] for score in scores]).item(), 3) for name in ("rmse", "coverage")},
    )


def solubility(data, work):
    heading("Solubility, on the test file", "Run", *COLUMNS, "Seconds", "Peak MB")
    _solubility_runs(
        data, work, {f"seed-{seed}": (data / "solubility/solubility.train.sdf", seed) for seed in range(3)}
    )


def subsets(data, work):
    records = (data / "solubility/solubility.train.sdf").read_bytes().split(b"$$$$\n")[:-1]
    for number in range(10):
        (work / f"{number}.sdf").write_bytes(
            b"".join(record + b"$$$$\n" for record in random.Random(number).sample(records, 200))
        )
    heading("Solubility from 200 molecules, on the test file", "Run", *COLUMNS, "Seconds", "Peak MB")
    _solubility_runs(data, work, {f"subset-{number}": (work / f"{number}.sdf", 0) for number in range(10)})


def _without_dates(source, path):
    with gzip.open(source, "rt") as file, path.open("w") as target:
        header, *trips = csv.reader(file)
        times = np.array([trip[0] for trip in trips], "datetime64[s]").tolist()
        csv.writer(target).writerows(
            [
                ["dayofweek", "hourofday", *header[1:]],
                *([f"{time:%a}", time.hour, *trip[1:]] for time, trip in zip(times, trips, strict=True)),
            ]
        )
    return path


def taxi(data, work):
    run = molbeam("run", "taxi", "--store", work, "--source", data / "taxi/train.csv.gz")
    heading("Taxi fares, on the test file", "Signature", *COLUMNS, "Seconds", "Peak MB")
    test = data / "taxi/test.csv.gz"
    for name, path in (("dated", test), ("serving_default", _without_dates(test, work / "undated.csv"))):
        row(name, *cells(molbeam("evaluate", "taxi", "--store", work, "--input", path).summary["scores"]), *cost(run))


def ablation(data, work):
    common = [Path(__file__).with_name("ablated_taxi.py"), "--store", work]
    molbeam("extract", *common, "--source", data / "taxi/train.csv.gz")
    molbeam("preprocess", *common)
    heading("Taxi features, on the test split", "Left out", "MAE with the date", "MAE without it")
    for groups in (
        "nothing",
        "grid",
        "airports",
        "place",
        "clock",
        "crosses",
        "grid+airports+place",
        "grid+airports+place+clock+crosses",
    ):
        signatures = molbeam("train", *common, "--epochs", 10, "--without", groups).summary["signatures"]
        row(groups, *(f"{signatures[name]['scores']['mae']['value']:.3f}" for name in ("dated", "serving_default")))


PARTS = {
    "molecules": lambda data, work: energy(data, work, "molecules"),
    "structures": lambda data, work: energy(data, work, "structures"),
    **{part.__name__: part for part in (scaffold, solubility, subsets, taxi, ablation)},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the stores")
    flags = parser.parse_args()
    describe_machine()
    with tempfile.TemporaryDirectory() as name:
        for part in flags.parts:
            (work := (flags.keep or Path(name)) / part).mkdir(parents=True)
            PARTS[part](flags.data, work)


if __name__ == "__main__":
    main()
