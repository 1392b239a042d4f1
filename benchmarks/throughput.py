"""Records a second and peak memory for each phase and recipe, beside zlib, RDKit and PyArrow in the same run."""

import argparse
import gzip
import shutil
import tempfile
from functools import partial
from pathlib import Path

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


def references(sdf, csv, count):
    """Records a second on one core, the best of two passes over the smallest size's files."""
    pa.set_cpu_count(1)
    pa.set_io_thread_count(1)
    readers = {
        "zlib": (sdf, inflate),
        "RDKit": (sdf, rdkit_loop),
        "RDKit + MMFF94s": (sdf, lambda path: rdkit_loop(path, with_energy=True)),
        "molbeam's SDF reader": (sdf, own_reader),
        "zlib, trips": (csv, inflate),
        "PyArrow": (csv, lambda path: pa.csv.read_csv(path, pa.csv.ReadOptions(use_threads=False))),
    }
    rates = {
        name: count / sum(min(timed(partial(read, path)) for _ in range(2)) for path in folder.iterdir())
        for name, (folder, read) in readers.items()
    }
    heading("One core, inflating included", "Reader", "Records/s", "× RDKit")
    for name, rate in rates.items():
        row(name, f"{rate:,.0f}", f"{rate / rates['RDKit']:.1f}" if readers[name][0] == sdf else "")
    return rates


def phases(recipe, folder, store, first_store, trains):
    """Every size is scored by the smallest size's model, which is in `first_store`."""
    common = [recipe, "--store", store]
    measured = {
        "extract": molbeam("extract", *common, "--source", folder),
        "preprocess": molbeam("preprocess", *common),
    }
    if trains or store == first_store:
        measured["train"] = molbeam("train", *common, "--epochs", 1, *TRAINING.get(recipe, []))
    measured["predict"] = molbeam(
        "predict", recipe, "--store", first_store, "--input", folder, "--output", store / "out.parquet"
    )
    return measured


def report(title, results, reference, rate):
    heading(title, "Phase", "Records", "Seconds", "Records/s", "Further records/s", f"× {reference}", "Peak MB")
    for phase in ("extract", "preprocess", "train", "predict"):
        runs = [(size, measured[phase]) for size, measured in results.items() if phase in measured]
        for before, (size, now) in zip([None, *runs], runs, strict=False):
            further = (
                (size - before[0]) / (now.seconds - before[1].seconds)
                if before and now.seconds > before[1].seconds
                else None
            )
            ratios = (f"{further:,.0f}", f"{further / rate:.2f}") if further else ("", "")
            row(
                phase,
                f"{size:,}",
                f"{now.seconds:.1f}",
                f"{size / now.seconds:,.0f}",
                *ratios,
                f"{now.peak_megabytes:,.0f}",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real data; without it, the synthetic samples")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--cases", nargs="+", default=["molecules", "one-file", "taxi", "structures"])
    flags = parser.parse_args()
    RDLogger.DisableLog("rdApp.*")
    describe_machine()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)

        def files(suffix, size, count=FILES):
            folder = work / f"{suffix}-{size}-{count}"
            source = inputs.trips if suffix == "csv" else inputs.molecules
            return folder if folder.exists() else inputs.write(folder, suffix, source(flags.data), size, count)

        rates = references(files("sdf", flags.sizes[0]), files("csv", flags.sizes[0]), flags.sizes[0])
        cases = {
            "molecules": ("molecules", "sdf", FILES, flags.sizes, "RDKit"),
            "one-file": ("molecules", "sdf", 1, flags.sizes[:2], "RDKit"),
            "taxi": ("taxi", "csv", FILES, flags.sizes, "PyArrow"),
            "structures": ("structures", "sdf", FILES, flags.sizes[:2], "RDKit + MMFF94s"),
        }
        for case in flags.cases:
            recipe, suffix, count, sizes, reference = cases[case]
            stores, results = [work / f"store-{size}" for size in sizes], {}
            for store, size in zip(stores, sizes, strict=True):
                results[size] = phases(recipe, files(suffix, size, count), store, stores[0], trains=count == FILES)
            report(f"{recipe}, {count} gzip file{'s' * (count > 1)}", results, reference, rates[reference])
            for store in stores:
                shutil.rmtree(store)


if __name__ == "__main__":
    main()
