"""Makes the bundled synthetic molecules: random joins of common fragments, each with one conformer and its energy.

The label is MMFF94s without electrostatics, which is what PubChem's energy tag holds.
"""

import gzip
import io
import random
from pathlib import Path

from rdkit import Chem, RDLogger
from rdkit.Chem import AllChem, Crippen

TARGET = Path(__file__).parent.parent / "src/molbeam/recipes/samples/molecules.sdf.gz"
COUNT = 2000
CORES = [
    *("c1ccccc1", "c1ccncc1", "c1cncnc1", "c1ccoc1", "c1ccsc1", "c1cc[nH]c1", "c1c[nH]cn1", "c1cocn1"),
    *("c1ccc2ccccc2c1", "c1ccc2[nH]ccc2c1", "c1ccc2ncccc2c1", "C1CCCCC1", "C1CCNCC1", "C1COCCN1", "C1CCOC1"),
    *("C1CCCC1", "C1CC1", "O=C1CCCN1", "CCC", "CCCC", "CCOCC", "CCNC", "CC=CC", "CC(=O)NC"),
]
GROUPS = [
    *("C", "C", "CC", "C(C)C", "O", "O", "OC", "N", "N(C)C", "C(=O)O", "C(=O)N", "C(=O)C", "C(=O)OC", "NC(=O)C"),
    *("C#N", "CO", "CCN", "F", "Cl", "Br", "SC", "S(=O)(=O)N", "C(F)(F)F", "[N+](=O)[O-]"),
]


def attach(base: Chem.Mol, smiles: str, chance: random.Random) -> Chem.Mol:
    part = Chem.MolFromSmiles(smiles)
    free = [atom.GetIdx() for atom in base.GetAtoms() if atom.GetSymbol() == "C" and atom.GetTotalNumHs()]
    ends = [atom.GetIdx() for atom in part.GetAtoms() if atom.GetTotalNumHs() or atom.GetNumRadicalElectrons()]
    if not free:
        return base
    joined = Chem.RWMol(Chem.CombineMols(base, part))
    joined.AddBond(chance.choice(free), base.GetNumAtoms() + ends[0], Chem.BondType.SINGLE)
    return Chem.MolFromSmiles(Chem.MolToSmiles(joined)) or base


def invent(chance: random.Random) -> Chem.Mol:
    molecule = Chem.MolFromSmiles(chance.choice(CORES))
    for smiles in chance.choices(CORES, k=chance.randint(0, 2)) + chance.choices(GROUPS, k=chance.randint(0, 3)):
        molecule = attach(molecule, smiles, chance)
    return molecule


def main() -> None:
    RDLogger.DisableLog("rdApp.*")
    chance, seen, text = random.Random(2026), set(), io.StringIO()
    with Chem.SDWriter(text) as writer:
        while len(seen) < COUNT:
            flat = invent(chance)
            smiles, molecule = Chem.MolToSmiles(flat), Chem.AddHs(flat)
            if smiles in seen or AllChem.EmbedMolecule(molecule, randomSeed=len(seen) + 1):
                continue
            properties = AllChem.MMFFGetMoleculeProperties(molecule, mmffVariant="MMFF94s")
            if properties is None:
                continue
            properties.SetMMFFEleTerm(False)
            field = AllChem.MMFFGetMoleculeForceField(molecule, properties)
            field.Minimize(maxIts=60)  # low in energy but not at a minimum, like PubChem's conformers
            seen.add(smiles)
            molecule.SetProp("_Name", f"synthetic-{len(seen):04d}")
            molecule.SetProp("PUBCHEM_MMFF94_ENERGY", f"{field.CalcEnergy():.4f}")
            molecule.SetProp("CRIPPEN_LOGP", f"{Crippen.MolLogP(flat):.3f}")
            writer.write(molecule)
    TARGET.write_bytes(gzip.compress(text.getvalue().encode(), mtime=0))


if __name__ == "__main__":
    main()
