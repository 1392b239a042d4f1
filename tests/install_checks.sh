#!/usr/bin/env bash
# Installs the committed project outside the checkout, from a wheel and from a git address, and runs it each time.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
uv build -q --wheel --out-dir dist "$checkout"
for source in dist/*.whl "git+file://$checkout"; do
  uv venv -q --clear --python "$(command -v python)" environment
  uv pip install -q --python environment/bin/python "$source"
  environment/bin/molbeam run --store "$(mktemp -d -p .)" --output predictions.csv
  [ "$(wc -l <predictions.csv)" -eq 2001 ]
  rm predictions.csv
done
