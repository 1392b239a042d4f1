"""The second pipeline of prediction: each shard goes to the model server, and its rows into the store."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from apache_beam.ml.inference.base import ModelHandler, RunInference

from molbeam import records
from molbeam.catalog import Attempt
from molbeam.files import temporary_folder
from molbeam.pipelines.runner import Runner, explained
from molbeam.pipelines.scratch import Scratch
from molbeam.pipelines.shards import Shard
from molbeam_predictor.client import ModelClient
from molbeam_predictor.job import Job

_OWN_COLUMNS = (
    "source",
    "record",
    "id",
    *records.ANSWER,
    "label",
    "model",
    "model_version",
    "actual",
    "split",
    "identity",
    "error",
)


@dataclass(frozen=True)
class _Scored:
    shard: Shard
    rows: pa.Table
    signatures: dict[str, int]


def _answers(job: Job, client: ModelClient, table: pa.Table) -> tuple[dict[str, Any], dict[str, int]]:
    """NaN where a record was not sent."""
    answers = {name: np.full(len(table), np.nan, np.float32) for name in records.ANSWER}
    signatures = {name: about.inputs for name, about in job.model.signatures.items()}
    chosen = records.richest_signatures(table, signatures)
    for signature, rows in chosen.items():
        inputs = job.recipe.inputs_named(signatures[signature])
        # A batch is padded to its largest record, so records of like size go together.
        order = np.flatnonzero(rows)[np.argsort(records.sizes(table, inputs)[rows], kind="stable")]
        batches = records.batches(table.select(signatures[signature]).take(order), inputs)
        replies = [client.predict(signature, records.tensors(batch, inputs)) for batch in batches]
        for name, values in answers.items():
            values[order] = np.concatenate([reply[name] for reply in replies])
    return answers, {signature: int(rows.sum()) for signature, rows in chosen.items()}


def _rows(job: Job, table: pa.Table, answers: dict[str, Any]) -> pa.Table:
    model, count = job.model, len(table)
    unanswered = ~np.isfinite(answers["prediction"])
    traits = table["traits"].combine_chunks()
    answers["in_domain"] = answers["in_domain"] == 1
    unseen = ~np.isin(traits.flatten().to_numpy(), model.traits)
    answers["in_domain"][pc.list_parent_indices(traits).to_numpy()[unseen]] = False
    columns = {name: table[name] for name in ("source", "record", "id", *job.recipe.shown)}
    columns |= {name: pa.array(values, mask=unanswered) for name, values in answers.items()}
    about = {"label": model.label, "model": job.catalog.name, "model_version": model.version}
    columns |= {name: pa.repeat(value, count) for name, value in about.items()}
    if job.purpose != "new":
        columns["actual"] = table["label"]
    if job.purpose == "evaluate":
        columns["identity"] = table["identity"]
    if job.purpose == "own":
        split = records.split_names(table, model.settings["eval_percent"], model.settings["label_transform"])
        columns["split"] = (
            records.reason_where(pc.is_valid(split), "train") if model.scored_on == "out-of-fold" else split
        )
    for name in job.recipe.settings.keep:
        is_taken = name.lower() in (*_OWN_COLUMNS, *job.recipe.shown)
        columns[f"input_{name}" if is_taken else name] = table[records.KEPT_PREFIX + name]
    no_number = records.reason_where(pa.array(unanswered), "the model gave no number for this record")
    return pa.table(columns | {"error": pc.coalesce(table["error"], no_number)})


class _Server(ModelHandler):
    """A shard is already a batch, so RunInference is told to add none of its own."""

    def __init__(self, job: Job, scratch: Scratch, address: str) -> None:
        super().__init__(min_batch_size=1, max_batch_size=1)
        self._job, self._scratch, self._address = job, scratch, address

    def load_model(self) -> ModelClient:
        return ModelClient(self._address, self._job.catalog.name, self._job.model.version)

    def _score(self, shard: Shard, client: ModelClient) -> _Scored:
        table = shard.load(self._scratch)
        answers, signatures = _answers(self._job, client, table)
        return _Scored(shard, _rows(self._job, table, answers), signatures)

    def run_inference(
        self, batch: Sequence[Shard], model: ModelClient, inference_args: Any = None
    ) -> Iterable[_Scored]:
        return [explained(self._score)(shard, model) for shard in batch]


def _write(scored: _Scored, scratch: Scratch, attempt: Attempt) -> None:
    name, rows = f"part-{scored.shard.name}.parquet", scored.rows
    with temporary_folder() as folder:
        pq.write_table(rows, folder / name, use_dictionary=["source", "label", "model", "model_version", "error"])
        file = attempt.upload(name, folder / name)
    summary = {
        "name": name,
        "file": file.model_dump(),
        "errors": records.count_reasons(rows["error"]),
        "out_of_domain": pc.sum(pc.invert(rows["in_domain"])).as_py() or 0,
        "signatures": scored.signatures,
    }
    scratch.write_json(f"{scored.shard.name}.scored", summary)


def score_shards(
    runner: Runner, scratch: Scratch, job: Job, shards: Sequence[Shard], address: str, attempt: Attempt
) -> list[dict[str, Any]]:
    # Threads, since the time goes in waiting for the server.
    with runner.pipeline("multi_threading", len(shards) // 2) as pipeline:
        _ = (
            pipeline
            | "Shards" >> beam.Create(shards)
            | "Call the server" >> RunInference(_Server(job, scratch, address))
            | "Write" >> beam.Map(explained(_write), scratch, attempt)
        )
    return [scratch.read_json(f"{shard.name}.scored") for shard in shards]
