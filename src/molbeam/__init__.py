"""What the phases share: settings, the store, manifests, file formats and recipes."""

__version__ = "0.1.0"
