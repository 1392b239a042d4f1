"""Error measures, with bootstrap intervals that resample whole groups of related records."""

import numpy as np
from numpy.typing import NDArray

from molbeam.manifests import ModelManifest, Score, Scores

Floats = NDArray[np.float64]

RESAMPLES = 400
BUCKETS = 4093  # groups are hashed into this many, which keeps memory flat and the bootstrap valid


class Scorer:
    """Accumulates over batches."""

    def __init__(self) -> None:
        self._sums = np.zeros((6, BUCKETS))
        self._origin: float | None = None  # keeps the variance exact for labels far from zero
        self._has_intervals = False

    def add(
        self, actual: Floats, predicted: Floats, group: NDArray[np.int64], bounds: tuple[Floats, Floats] | None = None
    ) -> "Scorer":
        if len(actual):
            self._origin = float(actual[0]) if self._origin is None else self._origin
            self._has_intervals = bounds is not None
            error, shifted = predicted - actual, actual - self._origin
            covered = (bounds[0] <= actual) & (actual <= bounds[1]) if bounds else np.zeros(len(actual))
            terms = (np.ones(len(actual)), np.abs(error), error**2, shifted, shifted**2, covered)
            self._sums += [np.bincount(group % BUCKETS, term, BUCKETS) for term in terms]
        return self

    @property
    def count(self) -> int:
        return int(self._sums[0].sum())

    def scores(self) -> Scores:
        used = self._sums[:, self._sums[0] > 0]
        groups = used.shape[1]
        draws = np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), RESAMPLES)
        count, absolute, squared, total, squares, covered = used @ np.vstack([np.ones(groups), draws]).T
        with np.errstate(divide="ignore", invalid="ignore"):
            r2 = 1 - squared / (squares - total**2 / count)
        return Scores(
            n=self.count,
            mae=_score(absolute / count),
            rmse=_score(np.sqrt(squared / count)),
            r2=_score(r2),
            coverage=_score(covered / count) if self._has_intervals else None,
        )


def _score(values: Floats) -> Score:
    """The first value is the whole sample's; the others are the resamples'."""
    if not np.isfinite(values[0]):
        return Score(value=None)
    low, high = np.percentile(values[np.isfinite(values)], [2.5, 97.5])
    return Score(value=values[0], low=low, high=high)


def format_score(score: Score | None, pattern: str = "#.4g") -> str:
    if score is None or score.value is None:
        return "n/a"
    return f"{score.value:{pattern}} ({score.low:{pattern}} to {score.high:{pattern}})"


def describe(scores: Scores) -> str:
    line = f"MAE {format_score(scores.mae)}, RMSE {format_score(scores.rmse)}, R² {format_score(scores.r2, '.3f')}"
    coverage = f", coverage {format_score(scores.coverage, '.1%')}" if scores.coverage else ""
    return f"{line}{coverage}, n = {scores.n:,}"


def describe_model(name: str, model: ModelManifest) -> list[str]:
    lines = [f"{name} version {model.version} predicts {model.label}{', from synthetic data' * model.synthetic}"]
    for signature, about in model.signatures.items():
        lines.append(
            f"{model.scored_on}{f', {signature}' * (signature != 'serving_default')}: {describe(about.scores)}"
        )
    others = (
        f"{kind} MAE {scores.mae.value:#.4g}, RMSE {scores.rmse.value:#.4g}" for kind, scores in model.baselines.items()
    )
    return [*lines, f"baselines: {'; '.join(others)}"]
