import csv
import gzip
import zipfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem

from molbeam.errors import BadFileError
from molbeam.formats.documents import documents
from molbeam.formats.sdf import cutting
from molbeam.formats.sdf.block import SdfBlock
from molbeam.formats.sdf.ordinary import read_ordinary
from molbeam.formats.sdf.topology import Topology, read_with_rdkit
from molbeam.recipes.molecules import chemistry_keys
from tests.support.product import ENERGY, read, sample_records, sdf_record

ETHANOL, AMINE, ACID = (
    sdf_record(smiles, title, **{ENERGY: value})
    for smiles, title, value in [("CCO", "a", 1.5), ("CN", "b", -2), ("OC=O", "c", 30)]
)
CLEAN = ETHANOL + AMINE + ACID
EXPECTED = [("a", 2, 6, 1, 0, 1.5), ("b", 1, 5, 0, 1, -2), ("c", 1, 2, 2, 0, 30)]


@pytest.fixture
def rows(tmp_path):
    def read_text(content, name="input.sdf", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / name, **options)

    return read_text


def values(rows):
    return [
        tuple(row[name] for name in ("id", "TotalC", "TotalH", "TotalO", "TotalN", "label"))
        for row in rows
        if not row["error"]
    ]


def assert_paths_agree(text):
    """Returns how many records the vectorised path took."""
    block = SdfBlock(text)
    ordinary, atoms, bonds = read_ordinary(block)
    fast = Topology(atoms.record, atoms.element, bonds.begin, bonds.end)
    slow, errors = read_with_rdkit(block, np.flatnonzero(ordinary).tolist())
    assert errors == {}
    assert np.array_equal(fast.record, slow.record) and np.array_equal(fast.element, slow.element)
    assert np.array_equal(chemistry_keys(fast, len(block)), chemistry_keys(slow, len(block)))
    return ordinary.sum()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"".join(record.encode("utf-8-sig") for record in (ETHANOL, AMINE, ACID)),
        gzip.compress(ETHANOL.encode()) + gzip.compress((AMINE + ACID).encode()),
        CLEAN.removesuffix("\n\n$$$$\n"),
        CLEAN + "\n\n\x1a",
        "\n\n" + CLEAN.replace("$$$$\n", "$$$$\n\n"),
        CLEAN.replace("$$$$\n", ""),
        CLEAN.replace("\n\n$$$$", "\n$$$$"),
        CLEAN.replace("2D\n\n", "2D\n"),
        CLEAN.replace(ENERGY, ENERGY.lower()),
        CLEAN.replace("> <", ">  25 <").replace(">\n", ">  (7) \n"),
        CLEAN.replace("\n1.5\n", "\n1,5\n").replace("\n-2\n", "\n−2\n"),
        CLEAN.replace("M  END\n", f"M  END\n> <NOTE>\ncosts $$$$\n> <{ENERGY}>\n99\n\n"),
    ],
    ids=range(18),
)
def test_files_as_people_save_them_give_the_clean_result(rows, content):
    found = rows(content)
    assert values(found) == EXPECTED and len(found) == 3


def test_zip_members_are_sources_of_their_own(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {
            "b.SDF": ACID,
            "a.sdf.gz": gzip.compress((ETHANOL + AMINE).encode()),
            "README": "x",
            "__MACOSX/._a.sdf": "x",
        }.items():
            archive.writestr(name, content)
    found = read(tmp_path / "all.zip")
    assert values(found) == EXPECTED
    assert [(row["source"].partition(".zip/")[2], row["record"]) for row in found] == [
        ("a.sdf.gz", 0),
        ("a.sdf.gz", 1),
        ("b.SDF", 0),
    ]


@pytest.mark.parametrize("kept_lines", range(1, AMINE.count("\n")))
@pytest.mark.parametrize("delimiter", ["", "$$$$\n"])
def test_a_record_cut_short_leaves_its_neighbours_alone(rows, kept_lines, delimiter):
    found = rows(ETHANOL + "".join(AMINE.splitlines(keepends=True)[:kept_lines]) + delimiter + ACID)
    assert len(found) == 3
    assert values([found[0], found[2]]) == [EXPECTED[0], EXPECTED[2]]


def test_a_molblock_inside_a_tag_is_not_a_record(rows):
    inner = AMINE.partition("M  END")[0].replace("2D\n\n", "2D\nnote\n")
    assert values(rows(ETHANOL.replace("$$$$", f"> <PARENT_MOLBLOCK>\n{inner}M  END\n\n$$$$"))) == EXPECTED[:1]


def test_ids_come_from_the_cid_then_the_title_then_the_record_number(rows):
    text = sdf_record("C", "title", PUBCHEM_COMPOUND_CID=297, Lot="x") + sdf_record("C", "café") + sdf_record("C")
    assert [row["id"] for row in rows(text)] == ["297", "café", "2"]
    assert [row["id"] for row in rows(text, id_field="lot")] == ["x", "café", "2"]
    assert rows(text.encode("latin-1"))[1]["id"] == "caf\\xe9"
    assert rows(text.encode("latin-1"), encoding="latin-1")[1]["id"] == "café"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (">1", "is censored"),
        ("<= 0.5", "is censored"),
        ("n/a", "not a number"),
        ("nan", "not a number"),
        ("1\n2", "not a number"),
        ("1,234", "--decimal"),
        ("1e99", "too large"),
    ],
)
def test_a_label_that_is_no_number_is_never_zero(rows, text, reason):
    (row,) = rows(sdf_record("C", **{ENERGY: text}))
    assert row["label"] is None and reason in row["label_error"] and row["error"] is None


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (sdf_record("*C"), "R group"),
        (ETHANOL.replace(" O   0", " R#  0"), "R group"),
        (Chem.MolToMolBlock(Chem.MolFromSmarts("C[N,O]")), "atom list"),
        (Chem.MolToMolBlock(Chem.Mol()), "no atoms"),
        (ETHANOL.replace("  1  2  1", "  1  2  3"), "valence"),
        ("Status: 404\n", "not an SDF record"),
    ],
    ids=range(6),
)
def test_a_record_without_one_formula_is_rejected(rows, record, reason):
    assert reason in rows(record)[0]["error"]


def test_one_molecule_has_one_key_however_it_is_drawn(rows):
    molecule = Chem.MolFromSmiles("Cc1ccccc1O")
    drawings = [
        sdf_record("Cc1ccccc1O", "one"),
        sdf_record("Oc1ccccc1C", "two", hydrogens=False),
        sdf_record("[2H]Oc1ccccc1C"),
        Chem.MolToV3KMolBlock(molecule) + "$$$$\n",
        Chem.MolToMolBlock(molecule, kekulize=False) + "$$$$\n",
    ]
    *same, isomer = rows("".join(drawings) + sdf_record("Cc1ccc(O)cc1"))
    assert {(row["split_key"], row["TotalH"]) for row in same} == {(same[0]["split_key"], 8)}
    assert isomer["split_key"] != same[0]["split_key"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><p>Busy", "web page"),
        (gzip.compress(CLEAN.encode())[:-20], "cut short"),
        (b"\xfd7zXZ\0", "xz"),
    ],
    ids=range(4),
)
def test_a_file_that_is_not_data_is_refused(rows, content, cause):
    with pytest.raises(BadFileError, match=cause):
        rows(content)


def test_chunks_hold_whole_records_and_nothing_is_lost(tmp_path):
    (tmp_path / "all.sdf").write_text(text := "".join(sample_records()))
    chunks = [chunk.data for chunk in cutting.cut(next(documents("all.sdf", tmp_path / "all.sdf", ())), "utf-8", 1)]
    assert len(chunks) > 3 and all(chunk.endswith(b"$$$$\n") for chunk in chunks)
    assert b"".join(chunks).decode() == text


def test_a_stray_byte_in_an_unused_column_shifts_nothing():
    assert assert_paths_agree(ETHANOL.encode().replace(b"  9  8  0  0  0", b"  9  8  0  0  \xab")) == 1


def test_the_vectorised_path_takes_the_whole_sample():
    assert assert_paths_agree("".join(sample_records()).encode()) == len(sample_records())


CHARGED = [
    sdf_record(smiles)
    for smiles in (
        "C[N+](=O)[O-]",
        "C[S+](C)C",
        "[CH3-]",
        "[CH3+]",
        "[BH4-]",
        "C[P+](C)(C)C",
        "FS(F)(F)F",
        "[OH3+]",
        "C[N-]C",
        "[SH-]",
    )
]


@settings(max_examples=1500)
@given(
    st.sampled_from([*sample_records()[:10], *CHARGED, ETHANOL]),
    st.lists(st.tuples(st.floats(0, 1), st.sampled_from("0123456789 -.\nCHNOSPlM")), max_size=3),
)
def test_the_vectorised_path_equals_rdkit_on_whatever_it_takes(record, edits):
    for place, letter in edits:
        index = int(place * (len(record) - 7))
        record = record[:index] + letter + record[index + 1 :]
    taken = assert_paths_agree((ACID + record + AMINE).encode())
    assert taken >= (2 if edits else 3)


@pytest.mark.real_data
def test_every_form_matches_its_expected_counts(data):
    with (data / "sdf-forms/expected.tsv").open() as file:
        expected = list(csv.DictReader(file, delimiter="\t"))
    for name, count in Counter(row["file"] for row in expected).items():
        found = read(data / "sdf-forms" / name)
        assert len(found) == count, name
        for want, row in zip((row for row in expected if row["file"] == name), found, strict=True):
            if want["status"] == "ok":
                assert (row["error"], [row[f"Total{element}"] for element in "CHNO"]) == (
                    None,
                    [int(want[element]) for element in "CHNO"],
                ), name
            elif want["status"] == "reject":
                assert row["error"], name


@pytest.mark.real_data
def test_odd_downloads_are_read_as_rdkit_reads_them_or_refused(data):
    folder = data / "pubchem-odd"
    with pytest.raises(BadFileError, match="is empty"):
        read(folder / "empty.sdf")
    assert ["500 Server Error" in row["error"] for row in read(folder / "error_text.sdf")] == [True]
    for path in set(folder.glob("*.sdf")) - {folder / "empty.sdf", folder / "error_text.sdf"}:
        with path.open("rb") as file:
            molecules = [
                Chem.AddHs(molecule) for molecule in Chem.ForwardSDMolSupplier(file, removeHs=False) if molecule
            ]
        counts = [Counter(atom.GetSymbol() for atom in molecule.GetAtoms()) for molecule in molecules]
        energies = [molecule.GetPropsAsDict().get(ENERGY) for molecule in molecules]
        assert [row[1:] for row in values(read(path))] == [
            (*(count[e] for e in "CHON"), energy) for count, energy in zip(counts, energies, strict=True)
        ], path


@pytest.mark.real_data
def test_the_vectorised_path_equals_rdkit_on_pubchem(data):
    texts = [gzip.decompress(path.read_bytes()) for path in sorted((data / "pubchem").glob("*.gz"))]
    taken = sum(assert_paths_agree(piece) for text in texts for piece in cutting.pieces(text))
    assert taken > 0.99 * sum(text.count(b"\n$$$$") for text in texts)
