import json
import random

import numpy as np
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem import AllChem
from scipy.spatial.transform import Rotation

from molbeam import records
from molbeam.client import Client
from molbeam.errors import UserError
from molbeam.formats.documents import Chunk
from molbeam.recipes import Need
from molbeam.recipes.structures import GEOMETRY_INPUTS, Structures
from molbeam.store import open_store
from molbeam_serving.embedded.server import serving
from tests.support.models import predict_in_cpp
from tests.support.product import call, cli, code_blocks, json_lines, read, recipe, sample_records, sdf_record

MOLECULES = [Chem.MolFromMolBlock(record, removeHs=False) for record in sample_records()[1500:1540]]


def conformer(smiles):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(molecule, randomSeed=1)
    AllChem.MMFFOptimizeMolecule(molecule)
    return molecule


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """`energy` is trained on splits, from a library with a few sketches; `logp` by folds, from a small 3D one."""
    folder = tmp_path_factory.mktemp("structures")
    sketches = [sdf_record("C" * size + "O", hydrogens=False, PUBCHEM_MMFF94_ENERGY=size) for size in range(1, 21)]
    (folder / "mixed.sdf").write_text("".join([*sample_records()[:1500], *sketches]))
    (folder / "small.sdf").write_text("".join(sample_records()[:200]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Structures, "cross_validate_below", 0)
        energy = call("run", "structures", store=folder, name="energy", source=folder / "mixed.sdf", epochs=12)
    logp = call(
        "run",
        "structures",
        store=folder,
        name="logp",
        source=folder / "small.sdf",
        label="CRIPPEN_LOGP",
        epochs=15,
        output=folder / "own.jsonl",
    )
    with serving(open_store(str(folder)), rest_port=0) as server:
        yield {"store": folder, "url": server.rest, "energy": energy.data, "logp": logp.data}


def predictions(models, name, molecules):
    return Client(name, models["url"]).predict(molecules)


def test_geometry_is_kept_for_an_energy_and_the_choice_is_reported(models):
    trained = models["energy"]["train"]
    assert "uses geometry" in trained["notes"][0] and "the others are left out" in trained["notes"][0]
    assert trained["scores"]["mae"]["value"] < trained["baselines"]["linear"]["mae"]["value"] / 3
    assert models["energy"]["predict"]["errors"] == {"2D record": 20}


def test_a_small_3d_library_with_a_2d_property_gets_a_graph_model_scored_by_folds(models):
    trained = models["logp"]["train"]
    assert "geometry does not clearly help" in trained["notes"][0]
    assert (trained["scored_on"], trained["scores"]["n"]) == ("out-of-fold", 200)
    assert trained["scores"]["r2"]["low"] > 0.9 and 0.84 < trained["scores"]["coverage"]["value"] < 0.96
    assert {row["split"] for row in json_lines(models["store"] / "own.jsonl")} == {"train"}


@settings(max_examples=25)
@given(
    st.sampled_from(["energy", "logp"]),
    st.sampled_from(MOLECULES),
    st.integers(0, 2**31),
    st.lists(st.sampled_from(MOLECULES), max_size=3),
)
def test_pose_atom_order_and_company_change_nothing(models, name, molecule, seed, others):
    moved = Chem.RenumberAtoms(
        molecule, random.Random(seed).sample(range(molecule.GetNumAtoms()), molecule.GetNumAtoms())
    )
    shift = np.random.default_rng(seed).uniform(-20, 20, 3)
    moved.GetConformer().SetPositions(
        Rotation.random(random_state=seed).apply(moved.GetConformer().GetPositions()) + shift
    )
    alone, together = predictions(models, name, [molecule])[0], predictions(models, name, [*others, moved])[-1]
    # A molblock rounds coordinates to four places.
    assert together[1:4] == pytest.approx(alone[1:4], abs=0.05 if name == "energy" else 1e-4)


@pytest.mark.parametrize("name", ["energy", "logp"])
@pytest.mark.parametrize("smiles", ["Cc1ccccc1O", "Cc1cccc2ncccc12", "Nc1ccncn1"])
def test_every_kekule_form_gets_one_answer(models, tmp_path, name, smiles):
    aromatic, one = conformer(smiles), conformer(smiles)
    Chem.Kekulize(one, clearAromaticFlags=True)
    other, rings = Chem.Mol(one), aromatic.GetRingInfo().BondRings()
    alternating = next(ring for ring in rings if sum(one.GetBondWithIdx(i).GetBondTypeAsDouble() for i in ring) == 9)
    for bond in map(other.GetBondWithIdx, alternating):
        bond.SetBondType(Chem.BondType.values[3 - int(bond.GetBondTypeAsDouble())])
    forms = {Chem.MolToMolBlock(form, kekulize=False) for form in (aromatic, one, other)}
    (tmp_path / "forms.sdf").write_text("$$$$\n".join(forms))
    answers = [row.prediction for row in predictions(models, name, tmp_path / "forms.sdf")]
    assert len(answers) == 3 and answers == pytest.approx(answers[:1] * len(answers), abs=1e-4)


def test_a_graph_model_gives_one_answer_for_every_way_of_writing_a_molecule(models, tmp_path):
    amine = "C[C@H](N)Cc1ccccc1"
    (tmp_path / "a.sdf").write_text(
        Chem.MolToMolBlock(conformer(amine)) + "$$$$\n" + sdf_record(amine) + sdf_record(amine, hydrogens=False)
    )
    (tmp_path / "b.smi").write_text(f"{amine} free base\nCC([NH3+])Cc1ccccc1.[Cl-] hydrochloride\n\nC1CC bad\n")
    (tmp_path / "c.csv").write_text("Name;Canonical SMILES\ntosylate;NC(C)Cc1ccccc1.Cc1ccc(S(=O)(=O)O)cc1\n")
    inputs = [str(tmp_path / name) for name in ("a.sdf", "b.smi", "c.csv")]
    call("predict", "structures", store=models["store"], name="logp", input=inputs, output=tmp_path / "out.jsonl")
    rows = json_lines(tmp_path / "out.jsonl")
    assert "unreadable SMILES" in rows.pop(5)["error"]
    assert [row["id"] for row in rows[3:]] == ["free base", "hydrochloride", "tosylate"]
    assert [row["prediction"] for row in rows] == pytest.approx([rows[0]["prediction"]] * 6, abs=1e-5)
    assert {row["smiles"] for row in rows[:4]} == {amine}
    with pytest.raises(UserError, match="trained with --keep-salts False"):
        call("predict", "structures", store=models["store"], name="logp", input=inputs, keep_salts=True)


def test_a_geometry_model_never_gives_a_number_without_geometry(models):
    solid = conformer("CCCO")
    flat = Chem.Mol(solid)
    AllChem.Compute2DCoords(flat)
    answers = predictions(models, "energy", [flat, Chem.RemoveHs(solid), None, solid])
    assert [(row.error or "").split(":")[0] for row in answers] == [
        "2D record",
        "hydrogens are not drawn",
        "no atoms",
        "",
    ]
    assert [row.prediction is None for row in answers] == [True, True, True, False]


def test_a_direct_call_with_a_sketch_gets_no_number_either(models, tmp_path):
    (tmp_path / "one.sdf").write_text(Chem.MolToMolBlock(conformer("CCCO")))
    body = json.loads(
        cli("request", "--store", models["store"], "--name", "energy", "--input", tmp_path / "one.sdf").stdout
    )
    (row,) = body["instances"]
    body["instances"].append(row | {"coordinates": [[x, y, 0] for x, y, _ in row["coordinates"]]})
    solid, flat = requests.post(f"{models['url']}/v1/models/energy:predict", json=body).json()["predictions"]
    assert solid["prediction"] == pytest.approx(
        predictions(models, "energy", tmp_path / "one.sdf")[0].prediction, abs=1e-4
    )
    assert np.isnan(flat["prediction"]) and not flat["in_domain"]
    huge = {"atoms": [[6, 0, 0, 0, 0]] * 7000, "bonds": [[0, 0, 0, 0]], "coordinates": [[0, 0, 0]] * 7000}
    refused = requests.post(f"{models['url']}/v1/models/energy:predict", json={"instances": [huge]})
    assert refused.status_code == 400 and "atom pairs" in refused.text


def test_the_unfamiliar_is_flagged_and_gets_wider_intervals(models):
    familiar = Chem.MolFromMolBlock(sample_records()[3], removeHs=False)
    crushed = Chem.Mol(familiar)
    crushed.GetConformer().SetPositions(familiar.GetConformer().GetPositions() * 0.6)
    strange = [conformer("C[Si](C)(C)c1ccccc1"), conformer("N#CN=C=NN=NC#CC1=NN=NS1")]
    for name, odd in (("energy", [*strange, crushed]), ("logp", strange)):
        usual, *others = predictions(models, name, [familiar, *odd])
        assert usual.in_domain and not any(row.in_domain for row in others)
        assert others[1].upper - others[1].lower > usual.upper - usual.lower


@pytest.mark.parametrize("name", ["energy", "logp"])
def test_the_export_runs_in_the_cpp_loader(models, name):
    reader, names = recipe("structures"), frozenset(models[name]["train"]["signatures"]["serving_default"]["inputs"])
    table = reader.read(Chunk("".join(sample_records()[1500:1503]).encode()), Need("predict", names))
    expected = [row.prediction for row in predictions(models, name, MOLECULES[:3])]
    assert predict_in_cpp(
        models["store"] / name / "models/1", records.tensors(table, reader.inputs_named(names))
    ) == pytest.approx(expected, abs=1e-3)


def test_the_documented_client_example_runs(models, tmp_path, monkeypatch, capsys):
    (tmp_path / "new.sdf").write_text(sample_records()[0])
    monkeypatch.chdir(tmp_path)
    (example,) = code_blocks("docs/structures.md", "python")
    exec(example.replace("http://127.0.0.1:8501", models["url"]).replace('"structures"', '"logp"'), {})
    assert "synthetic-0001" in capsys.readouterr().out


def test_the_report_draws_the_worst_cases(models):
    assert (models["store"] / "logp/models/1/report.html").read_text().count('alt="Structure"') == 8


def test_relatives_share_a_split_key(tmp_path):
    relatives = ["C[C@H](N)c1ccccc1", "C[C@@H](N)c1ccccc1", "CC([NH3+])c1ccccc1.[Cl-]"]
    (tmp_path / "a.smi").write_text("\n".join([*relatives, "CCc1ccccc1", "Cc1ccncc1"]))
    by_skeleton, by_scaffold = (
        [row["split_key"] for row in read(tmp_path / "a.smi", "structures", split=split)]
        for split in ("skeleton", "scaffold")
    )
    assert [by_skeleton.count(key) for key in by_skeleton] == [3, 3, 3, 1, 1]
    assert [by_scaffold.count(key) for key in by_scaffold] == [4, 4, 4, 4, 1]
    assert [
        len(read(tmp_path / "a.smi", "structures", keep_salts=keep)[2]["parent_atoms"]) // 5 for keep in (False, True)
    ] == [9, 10]


def test_a_csv_of_smiles_trains_but_not_with_geometry_on(tmp_path):
    lines = [
        f"{Chem.MolToSmiles(Chem.MolFromMolBlock(record))},{record.count(' O  ')}" for record in sample_records()[:60]
    ]
    (tmp_path / "table.csv").write_text("\n".join(["structure,oxygens", *lines]))
    options = {"store": tmp_path / "store", "source": tmp_path / "table.csv", "label": "oxygens", "epochs": 3}
    with pytest.raises(UserError, match="--smiles-field"):
        call("run", "structures", **options)
    with pytest.raises(UserError, match="only 0 of 60 training records are 3D"):
        call("run", "structures", **options, smiles_field="structure", geometry="on")
    summary = call("run", "structures", **options, smiles_field="structure").data
    assert summary["train"]["scores"]["r2"]["value"] > 0.7 and summary["predict"]["errors"] == {}
    assert not set(GEOMETRY_INPUTS) & set(summary["train"]["signatures"]["serving_default"]["inputs"])
