"""The structures recipe's quick path for 3D records must give exactly what RDKit gives for the whole record."""

import gzip
import random
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem import AllChem

from molbeam.formats.documents import Chunk
from molbeam.formats.sdf import conformers
from molbeam.formats.sdf.block import SdfBlock
from molbeam.recipes import Need
from molbeam.recipes.structures import GEOMETRY_INPUTS, GRAPH_INPUTS
from tests.support.product import recipe, sample_records, sdf_record

TAKEN = [
    *("C", "CC#N", "C[C@H](N)C(=O)O", "C[C@@H]([NH3+])C(=O)[O-]", "C/C=C/C=C\\Cl", "C/C(CC)=N/[H]", "C/C=N/O"),
    *("Cc1cc[nH]c1", "Cc1ccc2cccc2cc1", "CC1=CC2=C(C=C1)C1=CC=CC=C21", "Cc1cccc[n+]1[O-]", "Cc1cc[o+]cc1", "CCS"),
    *("C[C@H]1CC[C@@H](C)CC1", "C12C3C4C1C5C2C3C45", "C1CC2CCC1CC2", "C1CCCCCCCCCCC1", "CC1CC11CCC1", "C[C@H]1CN1"),
    *("C[S@](=O)CC", "CS(=O)(=O)N", "COP(=O)(O)O", "C[N@H+](CC)CCC", "C[Si@H](CC)O", "C[BH3-]", "CCN.CC(=O)O"),
    *("CC=C=CC", "[CH2-]C[N+](C)(C)C", "C[CH+]C", "O=c1cc[nH]c(=O)n1C"),
]
LEFT = ["[H][H].CC", "C[PH]CC", "CO[PH](=O)OC", "C[SH2]C", "C[SH+]CC", "CC=P(C)=O", "[2H]CC", "C[CH]C", "C[Se]C"]


def embedded(smiles):
    molecule = Chem.MolFromSmiles(smiles, sanitize=False)
    Chem.SanitizeMol(molecule, Chem.SANITIZE_ALL ^ Chem.SANITIZE_CLEANUP)
    molecule = Chem.AddHs(molecule)
    assert AllChem.EmbedMolecule(molecule, randomSeed=1) == 0
    return molecule


MOLECULES = [embedded(smiles) for smiles in (*TAKEN, *LEFT)]


def as_sdf(molecules):
    """Without the valences that RDKit alone writes out, and that send a record the slow way."""
    text = "".join(Chem.MolToMolBlock(molecule) + "$$$$\n" for molecule in molecules)
    return re.sub(r"(?m)^(.{48})...(.{18})$", r"\1  0\2", text).encode()


def taken(text):
    block = SdfBlock(text)
    return list(conformers.read_conformers(block, np.ones(len(block), bool)))


def assert_conformers_agree(text, inputs=GEOMETRY_INPUTS + GRAPH_INPUTS, purpose="score"):
    reader, need = recipe("structures"), Need(purpose, frozenset(inputs))
    quick = reader.read(Chunk(text), need)
    with mock.patch.object(conformers, "read_conformers", return_value={}):
        assert quick.to_pylist() == reader.read(Chunk(text), need).to_pylist()


def test_usual_conformers_take_the_quick_path_and_awkward_ones_do_not():
    text = as_sdf(MOLECULES) + sdf_record("CCO").encode() + as_sdf([Chem.RemoveHs(MOLECULES[2])])
    assert taken(text) == list(range(len(TAKEN)))
    assert_conformers_agree(text)


def test_the_sample_takes_the_quick_path():
    text = "".join(sample_records()[:300]).encode()
    assert len(taken(text)) > 290
    assert_conformers_agree(text)


def test_a_wavy_bond_to_a_hydrogen_still_unsets_its_centre():
    text = re.sub(rb"(?m)^  2  8  1  \d$", b"  2  8  1  4", as_sdf([embedded("C[C@H](N)O")]))
    assert recipe("structures").read(Chunk(text), Need("predict", frozenset()))["smiles"].to_pylist() == ["CC(N)O"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(MOLECULES), min_size=1, max_size=5), st.integers(0, 2**31), st.floats(0, 0.8))
def test_the_paths_agree_in_any_atom_order_and_under_strain(molecules, seed, strain):
    chance, changed = random.Random(seed), []
    for molecule in molecules:
        count = molecule.GetNumAtoms()
        changed.append(Chem.RenumberAtoms(molecule, chance.sample(range(count), count)))
        conformer = changed[-1].GetConformer()
        conformer.SetPositions(conformer.GetPositions() + np.random.default_rng(seed).normal(0, strain, (count, 3)))
    assert_conformers_agree(as_sdf(changed))


@pytest.mark.real_data
def test_the_paths_agree_on_every_pubchem_record(data):
    for path in sorted((data / "pubchem").glob("*.gz")):
        assert_conformers_agree(gzip.decompress(path.read_bytes()), GEOMETRY_INPUTS, "predict")
