#!/usr/bin/env bash
# Compiles constraints.txt from pyproject.toml, and from it each image's requirements.txt. Arguments go to the first step.
set -euo pipefail
cd "$(dirname "$0")/.."
compile() { "${UV:-uv}" pip compile -q --no-header --no-annotate --python-version 3.11 --python-platform linux "$@"; }
pin() { printf '%s\n' "${@:2}" | compile - -c constraints.txt -o "services/$1"; }

# The job server must have exactly the SDK's version.
beam=$(sed -n 's#.*<beam.version>\(.*\)</beam.version>.*#\1#p' services/flink/pom.xml)
compile pyproject.toml --extra dev -c <(echo "apache-beam==$beam") -o constraints.txt "$@"

store=(filelock minio pydantic-settings pyyaml requests rich tenacity)
reading=("${store[@]}" isal numpy orjson pyarrow typer webencodings)
shared=("${reading[@]}" apache-beam rdkit tensorflow tensorflow-serving-api tensorflow-transform tf-keras tfx-bsl)
pin serving/requirements.txt "${store[@]}"
pin extractor/requirements.txt "${reading[@]}" google-cloud-bigquery
pin tensorflow-layer.txt "${shared[@]}"
for phase in preprocessor predictor; do echo '-r ../tensorflow-layer.txt' >"services/$phase/requirements.txt"; done
{
  echo '-r ../tensorflow-layer.txt'
  printf '%s\n' "${shared[@]}" jinja2 matplotlib optuna scipy | compile - -c constraints.txt | grep -vxFf services/tensorflow-layer.txt
} >services/trainer/requirements.txt
