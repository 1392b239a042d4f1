"""Filling the report's template."""

import base64
from typing import Any

import jinja2
import numpy as np
import orjson
import pyarrow as pa

from molbeam.catalog import Catalog
from molbeam.manifests import DatasetManifest, ModelManifest, Verdict
from molbeam.recipes import Recipe
from molbeam.scores import format_score
from molbeam_trainer.gate import held_out_records
from molbeam_trainer.report.charts import Charts

WORST_CASES = 8
REJECTS_SHOWN = 10


def _image(svg: str) -> str:
    """As an image's source, an SVG can run no script and fetch nothing."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def _worst(recipe: Recipe, records: pa.Table, logarithmic: bool) -> list[dict[str, Any]]:
    predicted, actual = records["prediction"].to_numpy(), records["label"].to_numpy()
    error = np.abs(np.log(predicted / actual) if logarithmic else predicted - actual)
    scalars = [raw.name for raw in recipe.inputs if not raw.shape]
    return [
        row | {"picture": recipe.draw(row), "facts": {name: row[name] for name in scalars if row[name] is not None}}
        for row in records.take(np.argsort(-error, kind="stable")[:WORST_CASES]).to_pylist()
    ]


def _first_rejects(catalog: Catalog, dataset: DatasetManifest) -> list[dict[str, Any]]:
    rejects: list[dict[str, Any]] = []
    for name in dataset.named("rejects/")[:REJECTS_SHOWN]:
        with catalog.verified(dataset.folder, dataset.files[name]) as path:
            rejects += map(orjson.loads, path.read_bytes().splitlines()[:REJECTS_SHOWN])
    return rejects[:REJECTS_SHOWN]


def render(catalog: Catalog, recipe: Recipe, dataset: DatasetManifest, model: ModelManifest, verdict: Verdict) -> str:
    records, logarithmic = held_out_records(catalog, model), model.settings["label_transform"] == "log10"
    records = records.filter(np.isfinite(records["upper"].to_numpy()))
    charts = Charts(records, model.label, logarithmic)
    if len(records):
        charts.parity()
        charts.residuals()
        charts.coverage()
        for title, values in recipe.slices(records).items():
            charts.by_slice(title, values)
    with catalog.verified(model.folder, model.files["curves.json"]) as path:
        charts.learning(orjson.loads(path.read_bytes()))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters.update(image=_image, score=format_score, count="{:,}".format, number="{:.4g}".format)
    return environment.get_template("page.html").render(
        name=catalog.name,
        model=model,
        dataset=dataset,
        verdict=verdict,
        charts=charts.drawn,
        worst=_worst(recipe, records, logarithmic),
        rejects=_first_rejects(catalog, dataset),
        out_of_domain=1 - records["in_domain"].to_numpy().sum() / max(len(records), 1),
    )
