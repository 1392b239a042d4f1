"""Ways to run molbeam, and small inputs for it."""

import functools
import gzip
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from rdkit import Chem

from molbeam import reading, records, sources
from molbeam.recipes import Need, find_recipe
from molbeam.recipes.base import SAMPLES
from molbeam_cli.main import COMMANDS

ROOT = Path(__file__).parents[2]
ENERGY = "PUBCHEM_MMFF94_ENERGY"


def recipe(reference="molecules", **settings):
    kind = find_recipe(str(reference))
    values = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
    return kind(kind.settings_class.load(values | {"recipe": str(reference)}))


def call(command, reference="molecules", **settings):
    """A command in this process, which spares each test the import of TensorFlow."""
    own = {name: settings.pop(name, default) for name, (_, default, _) in COMMANDS[command].options.items()}
    return COMMANDS[command].action(recipe(reference, **settings), **own)


def command_line(*arguments, module="molbeam_cli"):
    return [sys.executable, "-m", module, *map(str, arguments)]


def cli(*arguments, status=0, env=None, ulimit=None, **options):
    # A shell sets the limit, because preexec_fn would fork this process's gRPC threads.
    limited = ["bash", "-c", f'ulimit {ulimit}; exec "$@"', "-"] if ulimit else []
    result = subprocess.run(
        limited + command_line(*arguments),
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=400,
        **options,
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read(path, reference="molecules", purpose="score", **settings):
    reader = recipe(reference, **settings)
    need = Need(purpose, frozenset(raw.name for raw in reader.inputs))
    tables = list(reading.read(reader, sources.input_files([str(path)], reader.suffixes, ""), need))
    return (records.stacked(tables) if tables else pa.table({})).to_pylist()


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@functools.cache
def sample_records():
    return tuple(
        re.findall(r"(?s).*?\$\$\$\$\n", gzip.decompress((SAMPLES / "molecules.sdf.gz").read_bytes()).decode())
    )


def relabelled(record, value):
    return re.sub(rf"(<{ENERGY}>.*\n).*", lambda match: f"{match[1]}{value}", record)


def label_of(record):
    return float(re.search(rf"<{ENERGY}>.*\n(.*)", record)[1])


def sdf_record(smiles, title="", hydrogens=True, **tags):
    molecule = Chem.MolFromSmiles(smiles)
    molecule = Chem.AddHs(molecule) if hydrogens else molecule
    molecule.SetProp("_Name", title)
    return Chem.MolToMolBlock(molecule) + "".join(f"> <{name}>\n{value}\n\n" for name, value in tags.items()) + "$$$$\n"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return result


def code_blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())
