"""The `molbeam` command."""
