"""The JSON documents in the store. docs/store.md describes the layout."""

import hashlib
import json
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from molbeam import __version__
from molbeam.errors import UserError

FORMAT_VERSION = 1

Phase = Literal["extract", "preprocess", "train", "predict"]
PHASES: tuple[Phase, ...] = ("extract", "preprocess", "train", "predict")
SPLITS = ("train", "eval", "test")


def now() -> datetime:
    return datetime.now(UTC)


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def code_digest(files: Iterable[Path]) -> str:
    return digest(sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in set(files)))


class Document(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    format_version: int = FORMAT_VERSION

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"

    @classmethod
    def decode(cls, data: bytes, address: str) -> Self | None:
        """None when the bytes are not such a document."""
        try:
            content = json.loads(data)
            if content["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{address} has store format {content['format_version']}, and this molbeam reads up to "
                    f"{FORMAT_VERSION}. Upgrade molbeam, or use another --store."
                )
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError):
            return None


class StoredFile(BaseModel, frozen=True):
    key: str  # below the model's name
    size: int
    sha256: str

    @field_validator("key")
    @classmethod
    def _stays_inside(cls, key: str) -> str:
        if key.startswith("/") or ".." in key.split("/"):
            raise ValueError("leaves the store")
        return key


class Manifest(Document):
    """Its existence is what makes an output finished."""

    kind: ClassVar[str]

    key: str  # the output's folder: its digest, with a suffix when recomputed; a model's version number
    digest: str
    recipe: str
    synthetic: bool  # made from a recipe's bundled sample
    created: datetime = Field(default_factory=now)
    molbeam_version: str = __version__
    settings: dict[str, Any] = {}
    files: dict[str, StoredFile]  # by name within the output

    @property
    def folder(self) -> str:
        return f"{self.kind}/{self.key}"

    def named(self, prefix: str) -> list[str]:
        return sorted(name for name in self.files if name.startswith(prefix))


class RawManifest(Manifest):
    """Its files are named by their addresses, in reading order."""

    kind = "raw"


class Counts(BaseModel):
    """read = kept + filtered + rejected."""

    read: int = 0
    splits: dict[str, int] = {}
    filtered: dict[str, int] = {}
    rejected: dict[str, int] = {}

    @property
    def kept(self) -> int:
        return sum(self.splits.values())


class DatasetManifest(Manifest):
    kind = "datasets"

    raw: str
    sources: list[str]
    label: str
    counts: Counts
    cross_validated: bool  # few enough labels that every one is learned from, and scores come from folds
    features: dict[str, tuple[str, list[int | None]]]  # each TFRecord feature's type and shape
    traits: list[int]  # those seen in training
    notes: list[str]


class Score(BaseModel):
    value: float | None
    low: float | None = None  # low and high bound a 95% bootstrap interval
    high: float | None = None


class Scores(BaseModel):
    n: int
    mae: Score
    rmse: Score
    r2: Score
    coverage: Score | None = None


class Signature(BaseModel):
    inputs: list[str]
    scores: Scores


class ModelManifest(Manifest):
    kind = "models"

    dataset: str
    raw: str
    label: str
    scored_on: Literal["test", "out-of-fold"]
    signatures: dict[str, Signature]
    baselines: dict[str, Scores]
    traits: list[int]
    notes: list[str]
    libraries: dict[str, str]

    @property
    def version(self) -> int:
        return int(self.key)

    @property
    def scores(self) -> Scores:
        return self.signatures["serving_default"].scores

    @property
    def inputs(self) -> frozenset[str]:
        return frozenset(name for signature in self.signatures.values() for name in signature.inputs)


class PredictionsManifest(Manifest):
    kind = "predictions"

    model_version: int
    inputs: list[str]
    records: int
    errors: dict[str, int]
    out_of_domain: int
    signatures: dict[str, int]  # how many records each one scored


class Verdict(Document):
    promoted: bool
    reason: str
    compared_with: int | None = None
    comparison: dict[str, Scores] = {}  # `new` and `live`, on the same records


class Live(Document):
    version: int
    reason: str
    held: bool = False
    history: list[int] = []  # the versions that a rollback would return to, oldest first
    changed: datetime = Field(default_factory=now)


class Watched(Document):
    """What `predict --watch` did with one file: scored it, or set it aside for a reason."""

    source: str
    predictions: str | None = None
    reason: str | None = None
    time: datetime = Field(default_factory=now)


class RunRecord(Document):
    run_id: str
    state: Literal["running", "done", "failed"]
    heartbeat: datetime = Field(default_factory=now)
    output: str | None = None
    reason: str | None = None
