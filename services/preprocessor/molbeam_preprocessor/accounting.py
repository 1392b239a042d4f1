"""What became of every record, and whether enough is left to learn from."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from molbeam import reading, records
from molbeam.errors import UserError
from molbeam.formats.numbers import CENSORED
from molbeam.manifests import SPLITS, Counts
from molbeam.pipelines.shards import Shard
from molbeam.recipes import Recipe
from molbeam.records import commonest
from molbeam.sources import InputFile

FEWEST_FOR_FOLDS = 20


def splits(recipe: Recipe, table: pa.Table) -> pa.Array:
    return records.split_names(table, recipe.settings.eval_percent, recipe.settings.label_transform)


def summarise(recipe: Recipe, table: pa.Table) -> dict[str, Any]:
    rejection, split = records.rejection(table, recipe.settings.label_transform), splits(recipe, table)
    labels = table["label"].filter(pc.is_valid(split))
    return {
        "splits": records.count_reasons(split),
        "rejected": records.count_reasons(rejection),
        "filtered": records.count_reasons(records.exclusion(table).filter(pc.is_null(rejection))),
        "unreadable": len(table) - table["error"].null_count,
        "labelled": len(table) - table["label"].null_count,
        "example": rejection.drop_null()[:1].to_pylist(),
        "label_range": [bound for bound in pc.min_max(labels).as_py().values() if bound is not None],
        "traits": pc.unique(pc.list_flatten(table["traits"].filter(pc.equal(split, "train")))).to_pylist(),
    }


def _total(shards: Sequence[Shard], name: str) -> dict[str, int]:
    total: Counter[str] = Counter()
    for shard in shards:
        total.update(shard.summary[name])
    return dict(total.most_common())


def count(shards: Sequence[Shard]) -> Counts:
    found = _total(shards, "splits")
    return Counts(
        read=sum(shard.summary["records"] for shard in shards),
        splits={split: found.get(split, 0) for split in SPLITS},
        filtered=_total(shards, "filtered"),
        rejected=_total(shards, "rejected"),
    )


def check(recipe: Recipe, files: Sequence[InputFile], shards: Sequence[Shard], counts: Counts) -> None:
    """Only unreadable records count towards the limit: an assay's censored values are normal, however many."""
    if not counts.read:
        raise UserError(f"There is no record in {files[0].name}{' or the other files' * (len(files) > 1)}.")
    unreadable, limit = sum(shard.summary["unreadable"] for shard in shards), recipe.settings.max_reject_percent
    censored = sum(number for reason, number in counts.rejected.items() if reason.endswith(CENSORED))
    examples = (f" The first, in {shard.source}: {text}." for shard in shards for text in shard.summary["example"])
    if 100 * unreadable > limit * counts.read:
        raise UserError(
            f"{unreadable:,} of {counts.read:,} records are unreadable, more than --max-reject-percent ({limit:g}) "
            f"allows: {commonest(counts.rejected)}.{next(examples, '')}"
        )
    if not censored and not any(shard.summary["labelled"] for shard in shards):
        error = reading.no_labels(recipe, files)
        raise UserError(f"{error}{next(examples, '')}")
    by_folds = counts.kept < recipe.cross_validate_below
    needed = ["train"] if by_folds else SPLITS
    empty = [split for split in needed if not counts.splits[split]]
    if empty or (by_folds and counts.kept < FEWEST_FOR_FOLDS):
        problem = f"the {' and '.join(empty)} split is empty" if empty else f"at least {FEWEST_FOR_FOLDS} are needed"
        left_out = commonest(counts.rejected | counts.filtered)
        raise UserError(
            f"Only {counts.kept:,} of {counts.read:,} records can be learned from, and {problem}. "
            f"Add labelled records of more kinds.{f' Left out: {left_out}.' if left_out else ''}"
        )


def notes(recipe: Recipe, shards: Sequence[Shard], counts: Counts) -> list[str]:
    found = [note for shard in shards for note in shard.summary["notes"]]
    if censored := sum(number for reason, number in counts.rejected.items() if reason.endswith(CENSORED)):
        found.append(
            f"{censored:,} labels are censored (such as >1) and were rejected, so the model never sees that range."
        )
    bounds = np.array([bound for shard in shards for bound in shard.summary["label_range"]])
    if recipe.settings.label_transform == "none" and 0 < 1000 * bounds.min() <= bounds.max():
        found.append(
            f"The labels are positive and span three decades or more ({bounds.min():g} to {bounds.max():g}). "
            "--label-transform log10 may suit them."
        )
    return found
