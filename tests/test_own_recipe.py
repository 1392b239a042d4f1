import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from molbeam.errors import UserError
from tests.support.product import ROOT, call, cli, code_blocks, json_lines


def test_the_tutorial_runs_as_written(tmp_path):
    assert code_blocks("docs/recipes.md", "python")[0] == (ROOT / "examples/rent.py").read_text()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", code_blocks("docs/recipes.md", "sh")[0]], cwd=tmp_path, env=environment, check=True)
    known, unknown = json_lines(tmp_path / "rents.jsonl")
    true_rent = 150 + 62 * 15 * (1 + 5 / 250)
    assert (
        known["lower"] < true_rent < known["upper"] < 1.25 * true_rent
        and known["in_domain"]
        and not unknown["in_domain"]
    )
    with pytest.raises(UserError, match="trained with the rent recipe"):
        call("predict", store=tmp_path / "molbeam-store", name="rent", input=tmp_path / "new.csv")
    as_module = cli("features", "examples.rent", "--input", "new.csv", cwd=tmp_path)
    assert json.loads(as_module.stdout.splitlines()[0])["district"] == "Harbour"
