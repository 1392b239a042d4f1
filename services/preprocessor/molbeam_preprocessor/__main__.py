from molbeam import commands
from molbeam_preprocessor.phase import preprocess

commands.main("python -m molbeam_preprocessor", {"preprocess": commands.Command(preprocess, commands.PREPROCESS)})
