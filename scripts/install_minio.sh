#!/usr/bin/env bash
# Installs conda-forge's MinIO server into the given folder, for the tests.
set -euo pipefail
for installer in micromamba mamba conda; do
  if command -v "$installer" >/dev/null; then
    exec "$installer" create -q -y -p "$1" -c conda-forge minio-server
  fi
done
echo "The tests need a MinIO server. Put minio on PATH, or install micromamba or conda so that it can be fetched." >&2
exit 1
