"""Split-conformal intervals: the multiple of each record's spread that held 90% of held-out labels."""

import math

import numpy as np
from numpy.typing import NDArray

from molbeam.learning.network import Estimate

COVERAGE = 0.9
FEWEST_RECORDS = 9  # below this, no finite interval can promise the coverage


def conformal_factor(
    estimate: Estimate, label: NDArray[np.float32], rows: NDArray[np.bool_] | slice = slice(None)
) -> float:
    misses = np.sort((np.abs(label - estimate.value) / estimate.spread)[rows])
    return float(misses[min(len(misses), math.ceil((len(misses) + 1) * COVERAGE)) - 1])


def cross_fold_factors(estimate: Estimate, label: NDArray[np.float32], fold: NDArray[np.int64]) -> NDArray[np.float32]:
    """Each record's factor from the other folds alone. Its own would give 90% coverage whatever the model."""
    factors = np.zeros(len(label), np.float32)
    for number in np.unique(fold):
        factors[fold == number] = conformal_factor(estimate, label, fold != number)
    return factors
