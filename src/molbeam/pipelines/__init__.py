"""Beam code that the preprocessor and the predictor share."""
