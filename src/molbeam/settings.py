"""Every setting, its default and what it affects. Flags beat `MOLBEAM_*` variables, which beat the config file."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from molbeam.errors import UserError

# A scope decides which commands take a setting, and which outputs are recomputed when it changes.
Scope = Literal[
    "common",
    "phase",
    "runner",
    "source",  # which files the extractor fetches
    "file",  # how an input file is spelled; not taken over from the model
    "reading",  # how records become inputs and labels; prediction takes these from the model
    "data",  # the rest of preprocessing
    "model",
    "input",
    "output",
    "server",
    "watch",
]

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"


def setting(default: Any, description: str, *scopes: Scope, **constraints: Any) -> Any:
    """Declares a field of `Settings`, which makes it a flag, a `MOLBEAM_*` variable and a config key."""
    return Field(default, description=description, json_schema_extra={"scopes": list(scopes)}, **constraints)


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return json.loads(value) if value.startswith('["') else [value]
    return value


def _as_integers(value: Any) -> Any:
    return re.findall(r"[^\s,\[\]]+", str(value).replace("'", ""))


Strings = Annotated[list[str], NoDecode, BeforeValidator(_as_list)]
Widths = Annotated[list[Annotated[int, Field(gt=0)]], NoDecode, BeforeValidator(_as_integers)]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Settings(BaseSettings):
    """The settings of every recipe. A recipe adds its own by subclassing."""

    model_config = SettingsConfigDict(
        env_prefix="MOLBEAM_", env_ignore_empty=True, extra="forbid", frozen=True, coerce_numbers_to_str=True
    )

    recipe: str | None = setting(None, "The recipe: a built-in name, a .py file or a module.")
    store: str = setting("./molbeam-store", "A folder, or s3://bucket/prefix.", "common")
    name: str | None = setting(
        None, "The model's name in the store and the server. Default: the recipe's.", "common", pattern=NAME_PATTERN
    )
    verbose: bool = setting(False, "Show the logs of TensorFlow and Beam.", "common")

    run_id: str | None = setting(None, "The run that this phase belongs to.", "phase", pattern=NAME_PATTERN)
    wait: float = setting(0, "Seconds to wait for the store, and for this run's phase before.", "phase", ge=0)
    force: bool = setting(False, "Recompute a finished phase.", "phase")

    workers: int | None = setting(None, "Local workers. Default: the cores allowed, for large inputs.", "runner", gt=0)
    scratch: str | None = setting(None, "A folder or gs:// prefix that all workers share.", "runner")
    beam_options: Strings = setting([], "Beam's own options; on the command line, whatever follows `--`.")

    source: Strings = setting([], "A file, folder, glob, s3://, https:// or ftp:// address, or `pubchem`.", "source")
    max_files: int | None = setting(None, "Take at most this many files of each source.", "source", gt=0)
    filter_regex: str | None = setting(None, "Take only files whose address matches.", "source")

    encoding: str = setting("utf-8", "The encoding of text files that have no byte-order mark.", "file")
    decimal: Literal["point", "comma"] | None = setting(None, "The decimal mark, where a file leaves it open.", "file")
    date_order: Literal["mdy", "dmy"] | None = setting(None, "How to read a date such as 3/1/16.", "file")

    label: str | None = setting(None, "The tag or column to learn.", "reading")
    id_field: str | None = setting(None, "The tag or column that identifies a record.", "reading")
    label_transform: Literal["none", "log10"] = setting("none", "Learn the label on this scale.", "data")
    eval_percent: float = setting(20, "The share held out, halved into eval and test.", "data", gt=0, lt=100)
    max_reject_percent: float = setting(20, "Stop when more records are unreadable.", "data", ge=0, le=100)

    seed: int = setting(0, "Seeds the weights and the shuffling.", "model", ge=0, lt=2**31)
    epochs: int | None = setting(None, "The most passes over the data. Default: by its size.", "model", gt=0)
    batch_size: int | None = setting(None, "Records in a training step.", "model", gt=0)
    learning_rate: float | None = setting(None, "The peak learning rate.", "model", gt=0)
    hidden_units: Widths = setting([64, 64, 64], "The hidden layers' widths.", "model", min_length=1)

    input: Strings = setting([], "Files, folders, globs or s3:// addresses to read.", "input")
    output: str | None = setting(None, "Also write a .jsonl, .csv, .parquet or .sdf file.", "output")
    keep: Strings = setting([], "Input tags or columns to carry into the predictions.", "output")
    server: str | None = setting(None, "TF Serving's gRPC address. Default: start the embedded server.", "server")
    rest_url: str | None = setting(None, "The server's REST address, to end with a curl line for it.", "server")
    watch: bool = setting(False, "Keep scoring files as they arrive in --input; --output is then a folder.", "watch")

    @field_validator("filter_regex")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from None
        return pattern

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "x".encode(encoding)
        except LookupError:
            raise ValueError("unknown; try utf-8, windows-1252, utf-16-le or shift_jis") from None
        return encoding

    @classmethod
    def names_in(cls, *scopes: Scope) -> list[str]:
        return [
            name
            for name, field in cls.model_fields.items()
            if isinstance(extra := field.json_schema_extra, dict)
            and isinstance(own := extra["scopes"], list)
            and any(scope in own for scope in scopes)
        ]

    @classmethod
    def load(cls, flags: Mapping[str, Any], config: Path | None = None) -> Self:
        try:
            return cls(**{**read_config(config), **EnvSettingsSource(cls)(), **flags})
        except ValidationError as error:
            raise UserError("; ".join(_explain(problem, config) for problem in error.errors())) from None

    def within(self, *scopes: Scope) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(self.names_in(*scopes)))

    def given(self, name: str) -> bool:
        return name in self.model_fields_set


def read_config(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read --config {path}: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise UserError(f"--config {path} must hold `setting: value` lines.")
    return {str(key).lower().replace("-", "_"): value for key, value in content.items()}


def _explain(problem: Mapping[str, Any], config: Path | None) -> str:
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return (
            f"`{name}` in {config or 'the settings'} is not a setting of this recipe; `molbeam run --help` lists them"
        )
    return f"{flag(name)}: {problem['msg']}"
