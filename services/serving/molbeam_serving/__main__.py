from pathlib import Path

from molbeam import commands
from molbeam_serving.sync import sync

OPTIONS = {
    "models": (Path, Path("/models"), "The folder that the server reads."),
    "status_url": (str, "http://127.0.0.1:8501", "The server's REST address, to see when a version is available."),
}

commands.main("python -m molbeam_serving", {"sync": commands.Command(sync, options=OPTIONS)})
