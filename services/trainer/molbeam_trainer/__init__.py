"""TFRecords to a SavedModel, its scores, its verdict and its report."""
