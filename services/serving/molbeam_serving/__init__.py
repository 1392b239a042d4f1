"""The model sync that feeds TF Serving, and the embedded server that stands in for it."""
