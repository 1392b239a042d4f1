import json
import re
import subprocess
import sys

import pytest

from molbeam.recipes import BUILT_IN, find_recipe
from molbeam.settings import flag
from tests.support.product import ROOT, cli, sdf_record


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a.sdf").write_text(sdf_record("CCO", "ethanol", one=1, two=2, three=3) + "broken\n$$$$\n")
    (tmp_path / "b.sdf").write_text(sdf_record("N", "ammonia"))
    return tmp_path


def test_features_gives_one_row_for_each_record(folder):
    rows = [json.loads(line) for line in cli("features", "--input", "a.sdf", "b.sdf", cwd=folder).stdout.splitlines()]
    assert rows[0] == {
        "source": "a.sdf",
        "record": 0,
        "id": "ethanol",
        "TotalC": 2,
        "TotalH": 6,
        "TotalO": 1,
        "TotalN": 0,
    }
    assert set(rows[1]) == {"source", "record", "id", "error"}
    assert (rows[2]["source"], rows[2]["record"], len(rows)) == ("b.sdf", 0, 3)
    assert not (folder / "molbeam-store").exists()


def test_request_refuses_rather_than_shift_the_answers(folder):
    assert json.loads(cli("request", "--input", "b.sdf", cwd=folder).stdout) == {
        "instances": [{"TotalC": 0, "TotalH": 3, "TotalO": 0, "TotalN": 1}]
    }
    assert "a.sdf, record 1" in cli("request", "--input", "a.sdf", cwd=folder, status=2).stderr


def test_flags_beat_variables_which_beat_the_file(folder):
    (folder / "settings.yaml").write_text("recipe: structures\nid-field: one\ninput: a.sdf\n")

    def first(*flags, **env):
        return json.loads(
            cli("features", "--config", "settings.yaml", *flags, env=env, cwd=folder).stdout.splitlines()[0]
        )

    assert (first()["id"], first()["smiles"]) == ("1", "CCO")
    assert first(MOLBEAM_ID_FIELD="two")["id"] == "2"
    assert first("--id-field", "three", MOLBEAM_ID_FIELD="two")["id"] == "3"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run nonesuch", "There is no recipe `nonesuch`"),
        ("run --config typo.yaml", "`lable` in typo.yaml is not a setting"),
        ("run --eval-percent 150", "--eval-percent"),
        ("run --name ../up", "--name"),
        ("run --source absent.sdf", "Found no file at absent.sdf"),
        ("run --output scores.xlsx", "--output must be a local file"),
        ("run --source a.sdf --output a.sdf", "is one of the inputs"),
        ("run --source . --output b.sdf", "is one of the inputs"),
        ("train", "Run `molbeam preprocess` first"),
        ("predict --input a.sdf", "no live model"),
        ("features --input a.sdf --id-field four", "They have: one, two, three"),
        ("features", "--input"),
        ("rollback", "no earlier live version"),
        ("status --store a.sdf", "is a file"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(folder, arguments, cause):
    (folder / "typo.yaml").write_text("lable: x\n")
    stderr = cli(*arguments.split(), cwd=folder, status=2).stderr
    assert cause in stderr and len(stderr.splitlines()) == 1


@pytest.mark.parametrize(
    "arguments",
    ["--help", "extract", "status", "features --input a.sdf", "features structures --input a.sdf", "run taxi --help"],
)
def test_light_commands_import_neither_tensorflow_nor_beam(folder, arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "molbeam_cli", *arguments.split()],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and "molbeam.settings" in result.stderr
    assert not re.search(r"\| +(tensorflow|apache_beam)", result.stderr)


def test_no_service_names_a_recipe():
    files = [path for path in (ROOT / "services").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert len(files) > 30
    assert [path for path in files if re.search(rf"\b({'|'.join(BUILT_IN)})\b", path.read_text(), re.IGNORECASE)] == []


def test_every_setting_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    settings = {name for recipe in BUILT_IN for name in find_recipe(recipe).settings_class.model_fields}
    assert [name for name in settings if flag(name) not in manual and f"MOLBEAM_{name.upper()}" not in manual] == []
