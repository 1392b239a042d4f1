"""Files to predictions, with Beam calling a model server over gRPC."""
