"""The embedded server: Predict, status and metadata as TF Serving offers them, for where there is no Docker."""
