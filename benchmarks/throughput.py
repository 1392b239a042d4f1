"""Records a second and peak memory for each phase and recipe, beside zlib, RDKit and PyArrow in the same run."""

import argparse
import gzip
import itertools
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv
from rdkit import Chem, RDLogger
from rdkit.Chem import AllChem

from benchmarks import inputs
from benchmarks.measuring import describe_machine, heading, molbeam, row, timed
from molbeam import reading, sources
from molbeam.recipes import Need
from molbeam.recipes.molecules import COUNTED, Molecules
from molbeam.settings import Settings

SIZES = (20_000, 200_000, 2_000_000)
FILES = 4
REPEATS = 3
LONG_SECONDS = 20
TRAINING = {"structures": ["--geometry", "on", "--batch-size", 128]}


def inflate(path):
    with gzip.open(path) as file:
        while file.read(1 << 20):
            pass


def rdkit_loop(path, with_energy=False):
    with gzip.open(path) as file:
        for molecule in Chem.ForwardSDMolSupplier(file, removeHs=False):
            if with_energy and (properties := AllChem.MMFFGetMoleculeProperties(molecule, mmffVariant="MMFF94s")):
                properties.SetMMFFEleTerm(False)
                AllChem.MMFFGetMoleculeForceField(molecule, properties).CalcEnergy()


def own_reader(path):
    recipe = Molecules(Settings())
    for _ in reading.read(
        recipe, sources.input_files([str(path)], recipe.suffixes, ""), Need("train", frozenset(COUNTED))
    ):
        pass


def pyarrow_read(path):
    pa.csv.read_csv(path, pa.csv.ReadOptions(use_threads=False))


READERS = {
    "zlib": ("sdf", inflate),
    "molbeam's SDF reader": ("sdf", own_reader),
    "RDKit": ("sdf", rdkit_loop),
    "RDKit + MMFF94s": ("sdf", partial(rdkit_loop, with_energy=True)),
    "zlib, trips": ("csv", inflate),
    "PyArrow": ("csv", pyarrow_read),
}


def timer(name, folder, count):
    """Each call times a reader on the folder's next file, on one core, and returns its records a second."""
    paths = itertools.cycle(sorted(folder.iterdir()))
    return lambda: count / FILES / timed(partial(READERS[name][1], next(paths)))


def compare_readers(timers):
    rounds = [{name: sample() for name, sample in timers.items()} for _ in range(2 * FILES)]
    rates = {name: statistics.median(rates[name] for rates in rounds) for name in timers}
    heading("One core, inflating included", "Reader", "Records/s", "× RDKit")
    for name, rate in rates.items():
        row(name, f"{rate:,.0f}", f"{rate / rates['RDKit']:.1f}" if READERS[name][0] == "sdf" else "")


class Timing(NamedTuple):
    seconds: float
    peak_megabytes: float
    reference_rates: list[float]


def measure(reference, repeats, *arguments):
    """The median of a few runs. A shared machine's speed drifts, so the reference is timed before and after each."""
    runs, rates = [], [reference()]
    while len(runs) < repeats and not (runs and runs[0].seconds > LONG_SECONDS):
        runs.append(molbeam(*arguments, "--force"))
        rates.append(reference())
    return Timing(statistics.median(run.seconds for run in runs), max(run.peak_megabytes for run in runs), rates)


def phases(recipe, folder, store, first_store, reference, every_phase):
    """Every size is scored by the smallest size's model, which is in `first_store`."""
    common = [recipe, "--store", store]
    measured = {"extract": measure(reference, 1, "extract", *common, "--source", folder)}
    measured["preprocess"] = measure(reference, REPEATS, "preprocess", *common)
    if every_phase or store == first_store:
        measured["train"] = measure(reference, 1, "train", *common, "--epochs", 1, *TRAINING.get(recipe, []))
    scoring = ["--store", first_store, "--input", folder, "--output", store / "out.parquet"]
    measured["predict"] = measure(reference, REPEATS, "predict", recipe, *scoring)
    return measured if every_phase else {phase: measured[phase] for phase in ("preprocess", "predict")}


def report(title, results, reader):
    columns = ("Phase", "Records", "Seconds", "Records/s", "Peak MB", "Further records/s", reader, "Ratio")
    heading(title, *columns)
    for phase in next(iter(results.values())):
        runs = [(size, measured[phase]) for size, measured in results.items()]
        for (smaller, before), (size, now) in zip([runs[0], *runs], runs, strict=False):
            comparison = ("", "", "")
            if now.seconds > before.seconds:
                further = (size - smaller) / (now.seconds - before.seconds)
                rate = statistics.median(before.reference_rates + now.reference_rates)
                comparison = (f"{further:,.0f}", f"{rate:,.0f}", f"{further / rate:.2f}")
            cost = (f"{now.seconds:.1f}", f"{size / now.seconds:,.0f}", f"{now.peak_megabytes:,.0f}")
            row(phase, f"{size:,}", *cost, *comparison)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real data; without it, the synthetic samples")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--cases", nargs="+", default=["molecules", "one-file", "taxi", "structures"])
    flags = parser.parse_args()
    RDLogger.DisableLog("rdApp.*")
    pa.set_cpu_count(1)
    pa.set_io_thread_count(1)
    describe_machine()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)

        def files(suffix, size, count=FILES):
            folder = work / f"{suffix}-{size}-{count}"
            source = inputs.trips if suffix == "csv" else inputs.molecules
            return folder if folder.exists() else inputs.write(folder, suffix, source(flags.data), size, count)

        def reference_for(name):
            return timer(name, files(READERS[name][0], flags.sizes[0]), flags.sizes[0])

        compare_readers({name: reference_for(name) for name in READERS})
        cases = {
            "molecules": ("molecules", "sdf", FILES, flags.sizes, "RDKit"),
            "one-file": ("molecules", "sdf", 1, flags.sizes[:2], "RDKit"),
            "taxi": ("taxi", "csv", FILES, flags.sizes, "PyArrow"),
            "structures": ("structures", "sdf", FILES, flags.sizes[:2], "RDKit + MMFF94s"),
        }
        for case in flags.cases:
            recipe, suffix, count, sizes, reader = cases[case]
            reference = reference_for(reader)
            stores, results = [work / f"store-{size}" for size in sizes], {}
            for store, size in zip(stores, sizes, strict=True):
                results[size] = phases(recipe, files(suffix, size, count), store, stores[0], reference, count == FILES)
            report(f"{recipe}, {count} gzip file{'s' * (count > 1)}", results, reader)
            for store in stores:
                shutil.rmtree(store)


if __name__ == "__main__":
    main()
