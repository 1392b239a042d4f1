"""The table of commands."""

from pathlib import Path

from molbeam import commands
from molbeam.commands import EVALUATE, EXTRACT, PREDICT, PREPROCESS, TRAIN, Command
from molbeam_cli import inspection, phases, versions

ABOUT = "From data files to a served model: extract, preprocess, train, predict. Start with `molbeam run`."

COMMANDS = {
    "run": Command(phases.run, (*EXTRACT, *PREPROCESS, *TRAIN, "output", "server")),
    "extract": Command(phases.extract, EXTRACT),
    "preprocess": Command(phases.preprocess, PREPROCESS),
    "train": Command(phases.train, TRAIN),
    "predict": Command(phases.predict, PREDICT),
    "evaluate": Command(phases.evaluate, EVALUATE),
    "features": Command(inspection.features, ("file", "reading", "input")),
    "request": Command(inspection.request, ("file", "reading", "input")),
    "serve": Command(
        phases.serve,
        options={
            "host": (str, "127.0.0.1", "The address to listen on. The server has no authentication."),
            "port": (int, 8500, "The gRPC port; 0 takes a free one."),
            "rest_port": (int, 8501, "The REST port; 0 takes a free one."),
        },
    ),
    "status": Command(versions.status),
    "report": Command(
        versions.report,
        options={
            "output": (Path, Path("report.html"), "The HTML file to write."),
            "version": (int | None, None, "Default: the newest version."),
        },
    ),
    "promote": Command(versions.promote, options={"version": (int | None, None, "Default: the newest version.")}),
    "rollback": Command(versions.rollback),
    "prune": Command(
        versions.prune,
        options={
            "keep_versions": (int, 5, "The newest versions to keep, besides the live one and the one before it."),
            "dry_run": (bool, False, "Only say what would go."),
        },
    ),
    "tune": Command(
        phases.tune,
        (*EXTRACT, *PREPROCESS, *TRAIN),
        {
            "trials": (int, 20, "Trials in all, counting those of an interrupted search."),
            "output": (Path, Path("tuned.yaml"), "The --config file to write."),
        },
    ),
}


def main() -> None:
    commands.main("molbeam", COMMANDS, ABOUT)
