"""SDF files: cutting, tags, a vectorised path for ordinary records, and RDKit for the rest."""
