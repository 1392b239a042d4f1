"""The interface between the four phases and a data set."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc

from molbeam.errors import UserError
from molbeam.formats.documents import Chunk, Document
from molbeam.formats.fields import Fields
from molbeam.records import BOOKKEEPING, FOUND_PREFIX, KEPT_PREFIX, Input
from molbeam.settings import Settings

if TYPE_CHECKING:
    import optuna

    from molbeam.learning.network import Network
    from molbeam.learning.training import Fit, Schedule, Training

SAMPLES = Path(__file__).parent / "samples"
Tensors = dict[str, Any]


@dataclass(frozen=True)
class Need:
    """What the caller will use, so that a reader can skip the rest."""

    purpose: Literal["train", "score", "predict"]  # only `predict` needs no label and no split key
    inputs: frozenset[str]
    required: frozenset[str] = frozenset()  # a record that cannot give one of these has an error


class Recipe(ABC):
    """Everything above `preprocessing_fn` is the data half, which must work without TensorFlow."""

    name: ClassVar[str]
    inputs: ClassVar[Sequence[Input]]
    suffixes: ClassVar[Sequence[str]]  # of the files to take from a folder
    default_label: ClassVar[str]
    settings_class: ClassVar[type[Settings]] = Settings
    sample: ClassVar[Path | None] = None
    shown: ClassVar[Sequence[str]] = ()  # text columns of the reader's that predictions carry
    reads_in_threads: ClassVar[bool] = False  # `cut` and `read` are thread-safe, and mostly release the interpreter
    cross_validate_below: ClassVar[int] = 0  # with fewer labels than this, `fit` must learn from all, by folds

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        # Sources stay behind, because an address can hold a password.
        return _restore, (self.settings.model_dump(exclude={"source", "beam_options"}),)

    @property
    def label(self) -> str:
        return self.settings.label or self.default_label

    @property
    def model_name(self) -> str:
        return self.settings.name or self.name

    def inputs_named(self, names: Iterable[str]) -> list[Input]:
        wanted = set(names)
        return [raw for raw in self.inputs if raw.name in wanted]

    def with_settings(self, values: Mapping[str, Any]) -> "Recipe":
        """A copy with settings taken over from a manifest. They do not count as given by the user."""
        known = {name: value for name, value in values.items() if name in self.settings_class.model_fields}
        given = self.settings.model_fields_set
        return type(self)(self.settings_class.model_construct(set(given), **(dict(self.settings) | known)))

    @abstractmethod
    def cut(self, document: Document) -> Iterator[Chunk]:
        """Cuts a document at record boundaries."""

    @abstractmethod
    def read(self, chunk: Chunk, need: Need) -> pa.Table:
        """One row for each record, in order. Build it with `records`."""

    @abstractmethod
    def fields(self, chunk: Chunk) -> Fields:
        """A chunk's tags or columns, to tell users what their file does have."""

    def records(self, fields: Fields, need: Need, columns: Mapping[str, Any], default_id: Any = None) -> pa.Table:
        """Adds the id, label and kept fields to a reader's columns, unless it has them, and fixes their types."""
        settings, count, columns = self.settings, len(fields), dict(columns)
        candidates = [fields.texts(settings.id_field) if settings.id_field else None, default_id]
        if ids := [pc.if_else(pc.equal(text, ""), None, text) for text in candidates if text is not None]:
            columns["id"] = pc.coalesce(*ids)
        if need.purpose != "predict" and "label" not in columns:
            columns["label"], columns["label_error"] = fields.numbers(self.label, "label")
        columns.setdefault("identity", columns.get("split_key"))
        types = {**BOOKKEEPING, **dict.fromkeys(self.shown, pa.string())}
        types |= {raw.name: raw.arrow_type for raw in self.inputs_named(need.inputs)}
        typed = {name: _typed(columns.get(name), kind, count) for name, kind in types.items()}
        kept = {KEPT_PREFIX + name: fields.texts(name) for name in settings.keep}
        named = [name for name in (settings.id_field, *settings.keep) if name and fields.has(name)]
        return pa.table(typed | kept | {FOUND_PREFIX + name: pa.nulls(count) for name in named})

    def reading_speed(self, name: str) -> float:
        """Roughly how many bytes of such a file one core reads in a second. Decides when workers repay their start."""
        return 50e6

    def notes(self, source: str, chunk: Chunk) -> list[str]:
        """What the data set's manifest should say about a document, given its first chunk."""
        return []

    def exports(self, split: str, records: pa.Table) -> dict[str, bytes]:
        """Further files for one shard of one split, by suffix, to store beside the TFRecords."""
        return {}

    def advice(self) -> str | None:
        """Shown before preprocessing."""
        return None

    def query(self, table: str, columns: Mapping[str, str]) -> str:
        """Standard SQL for a `bigquery://` source, given its quoted name and each column's type."""
        raise UserError(f"The {self.name} recipe does not read from BigQuery. Export the table to a file.")

    def code_files(self, half: Literal["data", "model"]) -> list[Path]:
        """The code whose change makes an output stale. In a package, `model` modules matter only to the model."""
        files: list[Path] = []
        for ancestor in type(self).__mro__[:-2]:
            source = Path(inspect.getfile(ancestor))
            package = sorted(source.parent.rglob("*.py")) if source.name == "__init__.py" else [source]
            files += [
                file
                for file in package
                if half == "model" or file.relative_to(source.parent).parts[0] not in ("model", "model.py")
            ]
        core = Path(__file__).parent.parent
        shared = ["learning"] if half == "model" else ["formats", "pipelines"]
        return [*files, core / "records.py", *(file for name in shared for file in (core / name).rglob("*.py"))]

    @abstractmethod
    def preprocessing_fn(self, inputs: Tensors) -> Tensors:
        """tf.Transform's function, over the inputs of fixed shape. Ragged inputs reach the network as they are.

        Unless it returns a 0 or 1 `in_domain` of its own, a record is in the domain when each input lies within the
        training range, or for text among the training values.
        """

    def signatures(self) -> dict[str, Sequence[str]]:
        """Each signature's inputs, richest last. A signature gives the network zeros for those that it lacks."""
        return {"serving_default": [raw.name for raw in self.inputs]}

    def network(self) -> "Network":
        from molbeam.learning.network import DenseNetwork

        return DenseNetwork(self.settings.hidden_units)

    def schedule(self, examples: int) -> "Schedule":
        from molbeam.learning.training import Schedule

        return Schedule.for_size(examples, self.settings, visits=400_000, batch_size=128, most_epochs=100)

    def fit(self, training: "Training") -> "Fit":
        from molbeam.learning.training import Fit

        train, validation = training.examples("train"), training.examples("eval")
        network = training.train("network", self.network, train, self.schedule(train.count), validation)
        return Fit(network, self.signatures())

    def baseline_features(self, features: Tensors) -> Any:
        """What the linear fit beside the model's scores may use."""
        from molbeam.learning.network import numeric_matrix

        return numeric_matrix(features)

    def search_space(self, trial: "optuna.Trial") -> dict[str, Any]:
        """The settings that one trial of `molbeam tune` tries."""
        width = trial.suggest_categorical("width", [32, 64, 128, 256])
        return {
            "hidden_units": [width] * trial.suggest_int("layers", 1, 3),
            "batch_size": trial.suggest_categorical("batch_size", [64, 128, 256, 512]),
            "learning_rate": trial.suggest_float("learning_rate", 5e-4, 2e-2, log=True),
        }

    def slices(self, records: pa.Table) -> dict[str, Any]:
        """Numbers by which the report breaks the error down, under their titles."""
        scalars = [raw.name for raw in self.inputs if not raw.shape and raw.dtype != "string"]
        return {name: records[name].to_numpy() for name in scalars[:2]}

    def draw(self, record: Mapping[str, Any]) -> str | None:
        """An SVG picture of a record, for the report."""
        return None


def _typed(column: Any, kind: pa.DataType, count: int) -> pa.Array:
    if column is None:
        return pa.nulls(count, kind)
    return column.cast(kind, safe=False) if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column, kind)


def _restore(values: dict[str, Any]) -> Recipe:
    from molbeam.recipes import find_recipe

    recipe = find_recipe(values["recipe"])
    return recipe(recipe.settings_class.model_construct(**values))
