from molbeam import commands
from molbeam_predictor.phase import predict

commands.main("python -m molbeam_predictor", {"predict": commands.Command(predict, commands.PREDICT)})
