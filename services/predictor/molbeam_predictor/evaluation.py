"""Scores and coverage of the live version on labelled files."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from molbeam import reading, sources
from molbeam.catalog import Catalog
from molbeam.commands import Summary
from molbeam.errors import UserError
from molbeam.recipes import Recipe
from molbeam.records import commonest
from molbeam.scores import Scorer, describe
from molbeam_predictor import phase
from molbeam_predictor.job import Connect, run_job


def evaluate(recipe: Recipe, embedded: Connect | None = None) -> Summary:
    settings = recipe.settings
    catalog = Catalog.open(settings.store, recipe.model_name, settings.wait)
    result = run_job(
        catalog,
        recipe.with_settings({"keep": []}),
        lambda reader, _: sources.input_files(settings.input, reader.suffixes, settings.store),
        "evaluate",
        phase.connection(recipe, embedded),
    )
    model, scorers = result.job.model, {name: Scorer() for name in ("all", "in_domain", "out_of_domain")}
    identities = []
    for table in result.tables():
        table = table.select(["actual", "prediction", "lower", "upper", "in_domain", "identity"]).drop_null()
        identities += table["identity"].chunks
        parts = (table, table.filter(table["in_domain"]), table.filter(pc.invert(table["in_domain"])))
        for scorer, rows in zip(scorers.values(), parts, strict=True):
            actual, predicted, lower, upper, _, group = (column.to_numpy() for column in rows.columns)
            scorer.add(actual, predicted, group, (lower, upper))
    if not scorers["all"].count:
        if sum(result.manifest.errors.values()) == result.manifest.records:
            raise UserError(f"No record could be scored: {commonest(result.manifest.errors)}.")
        raise reading.no_labels(result.job.recipe, result.files)
    with catalog.verified(model.folder, model.files["learned.parquet"]) as path:
        seen = pc.sum(pc.is_in(pa.chunked_array(identities), pq.read_table(path)["identity"].combine_chunks())).as_py()
    scores = {name: scorer.scores() for name, scorer in scorers.items() if scorer.count}
    lines, data = phase.describe(result)
    lines[0] = f"evaluate: {lines[0]}"
    lines.append(f"{result.job.recipe.label}: {describe(scores['all'])}")
    lines += [f"{name.replace('_', ' ')}: {describe(scores[name])}" for name in list(scores)[1:] if len(scores) == 3]
    if seen:
        lines.append(f"{seen:,} of these records, or close relatives, were used in training, which flatters the scores")
    data |= {"scores": scores.pop("all").model_dump(), "seen_in_training": seen}
    return Summary("\n  ".join(lines), data | {"by_domain": {name: part.model_dump() for name, part in scores.items()}})
