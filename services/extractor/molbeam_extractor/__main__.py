from molbeam import commands
from molbeam_extractor.phase import extract

commands.main("python -m molbeam_extractor", {"extract": commands.Command(extract, commands.EXTRACT)})
