from molbeam import commands
from molbeam_trainer.phase import train

commands.main("python -m molbeam_trainer", {"train": commands.Command(train, commands.TRAIN)})
