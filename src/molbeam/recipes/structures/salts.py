"""Telling a salt's or solvate's main part from its counter-ions and solvents."""

from rdkit import Chem
from rdkit.Chem.MolStandardize import rdMolStandardize

# Size alone would mislead, since a tosylate or a citrate can be larger than its base. Inorganic ions need no entry.
_COMPANIONS = {
    "formate": "OC=O",
    "acetate": "CC(=O)O",
    "trifluoroacetate": "OC(=O)C(F)(F)F",
    "carbonate": "OC(=O)O",
    "oxalate": "OC(=O)C(=O)O",
    "malonate": "OC(=O)CC(=O)O",
    "succinate": "OC(=O)CCC(=O)O",
    "adipate": "OC(=O)CCCCC(=O)O",
    "maleate and fumarate": "OC(=O)C=CC(=O)O",
    "lactate": "CC(O)C(=O)O",
    "malate": "OC(=O)CC(O)C(=O)O",
    "tartrate": "OC(=O)C(O)C(O)C(=O)O",
    "citrate": "OC(=O)CC(O)(CC(=O)O)C(=O)O",
    "gluconate": "OCC(O)C(O)C(O)C(O)C(=O)O",
    "mucate": "OC(=O)C(O)C(O)C(O)C(O)C(=O)O",
    "lactobionate": "OCC(O)C(OC1OC(CO)C(O)C(O)C1O)C(O)C(O)C(=O)O",
    "aspartate": "NC(CC(=O)O)C(=O)O",
    "glutamate": "NC(CCC(=O)O)C(=O)O",
    "benzoate": "OC(=O)c1ccccc1",
    "salicylate": "OC(=O)c1ccccc1O",
    "mandelate": "OC(=O)C(O)c1ccccc1",
    "hippurate": "OC(=O)CNC(=O)c1ccccc1",
    "xinafoate": "OC(=O)c1ccc2ccccc2c1O",
    "pamoate": "OC(=O)c1cc2ccccc2c(Cc2c(O)c(C(=O)O)cc3ccccc23)c1O",
    "stearate": "CCCCCCCCCCCCCCCCCC(=O)O",
    "picrate": "Oc1c([N+](=O)[O-])cc([N+](=O)[O-])cc1[N+](=O)[O-]",
    "mesylate": "CS(=O)(=O)O",
    "esylate": "CCS(=O)(=O)O",
    "edisylate": "OS(=O)(=O)CCS(=O)(=O)O",
    "isethionate": "OCCS(=O)(=O)O",
    "triflate": "OS(=O)(=O)C(F)(F)F",
    "methyl sulfate": "COS(=O)(=O)O",
    "lauryl sulfate": "CCCCCCCCCCCCOS(=O)(=O)O",
    "besylate": "OS(=O)(=O)c1ccccc1",
    "tosylate": "Cc1ccc(S(=O)(=O)O)cc1",
    "napsylate": "OS(=O)(=O)c1ccc2ccccc2c1",
    "napadisylate": "OS(=O)(=O)c1cccc2c(S(=O)(=O)O)cccc12",
    "camsylate": "CC1(C)C2CCC1(CS(=O)(=O)O)C(=O)C2",
    "diethylamine": "CCNCC",
    "triethylamine": "CCN(CC)CC",
    "ethanolamine": "NCCO",
    "diethanolamine": "OCCNCCO",
    "ethylenediamine": "NCCN",
    "cyclohexylamine": "NC1CCCCC1",
    "dicyclohexylamine": "C1CCCCC1NC1CCCCC1",
    "piperazine": "C1CNCCN1",
    "pyridine": "c1ccncc1",
    "tromethamine": "NC(CO)(CO)CO",
    "meglumine": "CNCC(O)C(O)C(O)C(O)CO",
    "benzathine": "c1ccccc1CNCCNCc1ccccc1",
    "lysine": "NCCCCC(N)C(=O)O",
    "arginine": "NC(=N)NCCCC(N)C(=O)O",
    "choline": "C[N+](C)(C)CCO",
    "tetrabutylammonium": "CCCC[N+](CCCC)(CCCC)CCCC",
    "methanol": "CO",
    "ethanol": "CCO",
    "isopropanol": "CC(C)O",
    "acetone": "CC(C)=O",
    "ethyl acetate": "CCOC(C)=O",
    "dioxane": "C1COCCO1",
    "toluene": "Cc1ccccc1",
    "DMSO": "CS(C)=O",
    "DMF": "CN(C)C=O",
}
_KNOWN = frozenset(map(Chem.CanonSmiles, _COMPANIONS.values()))
_UNCHARGER = rdMolStandardize.Uncharger()


def _rank(fragment: Chem.Mol) -> tuple[bool, bool, int, str]:
    is_organic = any(atom.GetAtomicNum() == 6 for atom in fragment.GetAtoms())
    smiles = Chem.MolToSmiles(fragment, isomericSmiles=False)
    return is_organic, smiles not in _KNOWN, fragment.GetNumAtoms(), smiles


def parent(heavy: Chem.Mol) -> Chem.Mol:
    """The main part, neutralised. A single molecule keeps its charges."""
    if len(Chem.GetMolFrags(heavy)) == 1:
        return heavy
    main = max(map(_UNCHARGER.uncharge, Chem.GetMolFrags(heavy, asMols=True)), key=_rank)
    Chem.SanitizeMol(main)
    return main
