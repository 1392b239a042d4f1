"""New York taxi fares, from engineered features and a wide-and-deep network."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from molbeam.errors import BadFileError
from molbeam.formats.documents import Chunk, Document
from molbeam.formats.table import cutting
from molbeam.formats.table.rows import Rows
from molbeam.recipes.base import SAMPLES, Need, Recipe, Tensors
from molbeam.recipes.taxi import query, reading
from molbeam.recipes.taxi.columns import (
    ALIASES,
    COORDINATES,
    NINE_COLUMNS,
    NUMERIC,
    aliases,
    nine_column_names,
    roles_of,
    what_is_missing,
)
from molbeam.records import Input
from molbeam.settings import Settings, Widths, setting

if TYPE_CHECKING:
    import optuna

    from molbeam.learning.network import Network
    from molbeam.learning.training import Schedule

UNDATED = ("dayofweek", "hourofday", *COORDINATES, "passengers")


class TaxiSettings(Settings):
    every_n: int = setting(1, "Train on a repeatable 1 in N of the trips.", "source", "data", gt=0)
    export_csv: bool = setting(False, "Also write the splits as nine-column CSV.", "data")
    buckets: int = setting(6, "Quantile buckets for each coordinate.", "model", ge=2, le=120)
    hidden_units: Widths = setting([128, 64, 64], "The deep part's widths.", "model", min_length=1)


class Taxi(Recipe):
    name = "taxi"
    settings_class = TaxiSettings
    settings: TaxiSettings
    suffixes = cutting.SUFFIXES
    default_label = "fare + tolls"
    sample = SAMPLES / "taxi.csv.gz"
    inputs = (
        Input("dayofweek", "string"),
        Input("hourofday", "int64"),
        *(Input(name) for name in (*COORDINATES, "passengers")),
        Input("year", "int64"),
        Input("month", "int64"),
    )

    def _named(self) -> list[str]:
        return [name for name in (self.settings.label, self.settings.id_field, *self.settings.keep) if name]

    def cut(self, document: Document) -> Iterator[Chunk]:
        columns = cutting.Columns(
            aliases(*NUMERIC), aliases("time"), aliases("dayofweek", "key", "zone"), nine_column_names
        )
        for number, chunk in enumerate(cutting.cut(document, columns, self.settings)):
            roles = roles_of(chunk.layout.columns)
            if (
                not number and "zone" in roles and "pickuplon" in roles
            ):  # some files keep the columns, and leave them empty
                longitudes = Rows(chunk, [roles["pickuplon"]]).numbers(roles["pickuplon"])[0]
                if longitudes.null_count == len(longitudes) > 0:
                    del roles["pickuplon"]
            if problem := what_is_missing(roles):
                raise BadFileError(f"{document.name} {problem}.")
            yield chunk

    def fields(self, chunk: Chunk) -> Rows:
        return Rows(chunk)

    def read(self, chunk: Chunk, need: Need) -> pa.Table:
        rows = Rows(chunk, [*aliases(*ALIASES), *self._named()])
        roles = roles_of(rows.names)
        columns = reading.read_inputs(rows, roles)
        if need.purpose != "predict":
            label = None if self.label == self.default_label else self.label
            columns |= reading.read_training(rows, roles, columns, label, self.settings.every_n)
        table = self.records(rows, need, columns)
        return table.append_column("time", columns["time"]) if self.settings.export_csv else table

    def notes(self, source: str, chunk: Chunk) -> list[str]:
        roles = roles_of(chunk.layout.columns)
        if self.label != self.default_label or "fare" not in roles:
            return []
        if "tolls" in roles:
            return [
                f"{source}: the label is {roles['fare']} + {roles['tolls']}; "
                "where tolls are blank, the fare includes them."
            ]
        return [f"{source}: the label is {roles['fare']} alone, which already includes tolls."]

    def exports(self, split: str, records: pa.Table) -> dict[str, bytes]:
        if not self.settings.export_csv:
            return {}
        key = pc.coalesce(pc.strftime(records["time"], "%Y-%m-%d %H:%M:%S"), records["record"].cast(pa.string()))
        table, sink = (
            pa.table([records["label"], *(records[name] for name in UNDATED), key], NINE_COLUMNS),
            io.BytesIO(),
        )
        pa.csv.write_csv(table, sink, pa.csv.WriteOptions(include_header=False, quoting_style="none"))
        return {"csv": sink.getvalue()}

    def query(self, table: str, columns: Mapping[str, str]) -> str:
        return query.build(table, columns, self.settings.every_n, self._named())

    def preprocessing_fn(self, inputs: Tensors) -> Tensors:
        from molbeam.recipes.taxi.features import preprocess

        return preprocess(inputs)

    def signatures(self) -> dict[str, Sequence[str]]:
        return {"serving_default": UNDATED, "dated": (*UNDATED, "year", "month")}

    def network(self) -> "Network":
        from molbeam.recipes.taxi.model import WideAndDeep

        return WideAndDeep(self.settings.hidden_units, self.settings.buckets)

    def schedule(self, examples: int) -> "Schedule":
        from molbeam.learning.training import Schedule

        return Schedule.for_size(examples, self.settings, visits=2_000_000, batch_size=512, most_epochs=30)

    def baseline_features(self, features: Tensors) -> Any:
        return features["trip"]

    def search_space(self, trial: "optuna.Trial") -> dict[str, Any]:
        return super().search_space(trial) | {"buckets": trial.suggest_categorical("buckets", [4, 6, 8, 12, 24])}

    def slices(self, records: pa.Table) -> dict[str, Any]:
        return {"hour of day": records["hourofday"].to_numpy()}
