"""Turns a function of a recipe into a command line, the same way for `molbeam` and for each service."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

import orjson
import typer

from molbeam import __version__, console, recipes
from molbeam.errors import UserError
from molbeam.process import run_to_exit
from molbeam.settings import Scope, Settings, flag, read_config

REFUSED = 3
_MANY_VALUES = ("--input", "--source", "--keep")

# A command that takes these scopes is given the settings that they hold, as flags.
EXTRACT: tuple[Scope, ...] = ("phase", "source")
PREPROCESS: tuple[Scope, ...] = ("phase", "runner", "file", "reading", "data")
TRAIN: tuple[Scope, ...] = ("phase", "reading", "data", "model")
EVALUATE: tuple[Scope, ...] = ("phase", "runner", "file", "reading", "input", "server")
PREDICT: tuple[Scope, ...] = (*EVALUATE, "output", "watch")


@dataclass(frozen=True)
class Summary:
    """What a command has to say: `text` for people, `data` for `--json`."""

    text: str
    data: dict[str, Any]
    exit_status: int = 0


@dataclass(frozen=True)
class Command:
    """`options` are the command's own, beyond the settings, as name: (type, default, help)."""

    action: Callable[..., Summary | None]
    scopes: Sequence[Scope] = ()
    options: Mapping[str, tuple[Any, Any, str]] = field(default_factory=dict)


def _gather_values(arguments: Sequence[str]) -> list[str]:
    """Lets `--input a b`, which a shell makes of a glob, stand for `--input a --input b`."""
    gathered: list[str] = []
    for argument in arguments:
        follows_value = len(gathered) > 1 and gathered[-2] in _MANY_VALUES and not gathered[-1].startswith("-")
        if (
            follows_value
            and not argument.startswith("-")
            and argument not in recipes.BUILT_IN
            and argument[-3:] != ".py"
        ):
            gathered.append(gathered[-2])
        gathered.append(argument)
    return gathered


def _switches(commands: Iterable[Command]) -> set[str]:
    """The options that take no value."""
    kinds = [(name, kind) for command in commands for name, (kind, _, _) in command.options.items()]
    for recipe in map(recipes.find_recipe, recipes.BUILT_IN):
        kinds += [(name, about.annotation) for name, about in recipe.settings_class.model_fields.items()]
    return {"--json", *(flag(name) for name, kind in kinds if kind is bool)}


def _recipe_reference(arguments: Sequence[str], commands: Iterable[Command]) -> str | None:
    """Found before parsing, since a recipe brings options of its own."""
    if arguments and not arguments[0].startswith("-"):
        return arguments[0]
    config, switches = os.environ.get("MOLBEAM_CONFIG"), _switches(commands)
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_value = previous.startswith("--") and "=" not in previous and previous not in switches
        if not is_value and not argument.startswith("-"):
            return argument
        if previous == "--config" or argument.startswith("--config="):
            config = argument.removeprefix("--config=")
    return os.environ.get("MOLBEAM_RECIPE") or read_config(Path(config) if config else None).get("recipe")


def _parameter(name: str, kind: Any, declaration: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=declaration)


def _placeholder(annotation: Any) -> str:
    """What stands for an option's value in the help."""
    kinds = {annotation, *get_args(annotation)}
    choices = next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())
    names = {bool: "", int: "N", float: "N", Path: "FILE"}
    return "|".join(choices) or next((name for kind, name in names.items() if kind in kinds), "TEXT")


def _setting_parameter(settings: type[Settings], name: str) -> inspect.Parameter:
    """Values stay text here, so that pydantic judges flags, variables and the config file alike."""
    about = settings.model_fields[name]
    if about.annotation is bool:
        return _parameter(name, bool | None, typer.Option(None, flag(name), help=about.description, metavar=""))
    repeats = get_origin(about.annotation) is list
    metavar = _placeholder(about.annotation)
    default = ",".join(map(str, about.default)) if repeats else about.default
    shown = False if default in (None, "") else str(default)
    option = typer.Option(None, flag(name), help=about.description, metavar=metavar, show_default=shown)
    return _parameter(name, list[str] | None if repeats else str | None, option)


def _callback(command: Command, reference: str | None, beam_options: list[str]) -> Callable[..., None]:
    recipe_class = recipes.find_recipe(reference or recipes.DEFAULT)
    settings_class = recipe_class.settings_class

    def call(recipe: str | None, config: Path | None, as_json: bool, **values: Any) -> None:
        own = {name: values.pop(name) for name in command.options}
        flags = {name: value for name, value in values.items() if value not in (None, [])}
        if recipe not in (None, reference):
            raise UserError(f"Put the recipe, `{recipe}`, directly after the command.")
        flags |= {"beam_options": beam_options} if beam_options else {}
        settings = settings_class.load(flags | ({"recipe": reference} if reference else {}), config)
        console.set_up(settings.verbose)
        summary = command.action(recipe_class(settings).with_settings({"recipe": reference or recipes.DEFAULT}), **own)
        if summary:
            print(orjson.dumps(summary.data).decode() if as_json else console.printable(summary.text))
            raise typer.Exit(summary.exit_status)

    about_recipe = f"{', '.join(recipes.BUILT_IN)}, a .py file or a module. With --help, adds its own options."
    about_config = "A YAML file of settings. Flags and MOLBEAM_* variables beat it."
    parameters = [
        _parameter("recipe", str | None, typer.Argument(None, help=about_recipe, show_default=recipes.DEFAULT)),
        *(
            _parameter(name, kind, typer.Option(default, flag(name), help=text, metavar=_placeholder(kind)))
            for name, (kind, default, text) in command.options.items()
        ),
        *(_setting_parameter(settings_class, name) for name in settings_class.names_in("common", *command.scopes)),
        _parameter(
            "config",
            Path | None,
            typer.Option(None, "--config", help=about_config, envvar="MOLBEAM_CONFIG", metavar="FILE"),
        ),
        _parameter("as_json", bool, typer.Option(False, "--json", help="Print the summary as JSON.", metavar="")),
    ]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    call.__doc__ = command.action.__doc__
    return call


def _dispatch(program: str, commands: Mapping[str, Command], about: str | None, arguments: list[str]) -> None:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    arguments, beam_options = _gather_values(arguments[:end]), arguments[end + 1 :]
    if arguments == ["--version"]:
        print(f"molbeam {__version__}")
        return
    reference = _recipe_reference(arguments[1:] if len(commands) > 1 else arguments, commands.values())
    app = typer.Typer(
        help=about, add_completion=False, no_args_is_help=len(commands) > 1, pretty_exceptions_enable=False
    )
    for name, command in commands.items():
        app.command(name)(_callback(command, reference, beam_options))
    app(arguments, prog_name=program)


def main(program: str, commands: Mapping[str, Command], about: str | None = None) -> NoReturn:
    run_to_exit(lambda: _dispatch(program, commands, about, sys.argv[1:]))
