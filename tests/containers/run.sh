#!/usr/bin/env bash
# Builds the real Dockerfiles and runs a file of checks where containers work.
# CONTAINER_LAB names a wrapper with `setup`, `build`, `podman` and `run`, for hosts without a Docker engine.
# KUBE_API names a wrapper that runs a command with kubectl pointed at an empty control plane.
set -euo pipefail
cd "$(dirname "$0")/../.."
serving=docker.io/tensorflow/serving:2.21.0

if [ -n "${CONTAINER_LAB:-}" ]; then
  "$CONTAINER_LAB" setup
  "$CONTAINER_LAB" build
  engine=("$CONTAINER_LAB" podman) inside=("$CONTAINER_LAB" run)
else
  docker compose build
  engine=(docker) inside=(env)
fi

if [ -z "${CONTAINER_LAB:-}" ] && docker pull -q --platform linux/amd64 "$serving"; then
  export SERVING_IMAGE_IS=real
  echo "Serving: the real TF Serving image."
else
  export SERVING_IMAGE_IS=stand-in
  "${engine[@]}" build -q -f tests/containers/serving-stand-in.Dockerfile -t "$serving" .
  # On a Docker host, the stand-in must not stay behind under the real image's name.
  [ -n "${CONTAINER_LAB:-}" ] || trap 'docker rmi "$serving" >/dev/null' EXIT
  echo "Serving: TF Serving's image cannot be pulled, so molbeam's EMBEDDED SERVER STANDS IN for it."
fi

case $1 in *kubernetes*) inside+=("${KUBE_API:?must name the control-plane wrapper}") ;; esac
"${inside[@]}" pytest -x -v -s "$@"
echo "All checks passed. The serving image was: $SERVING_IMAGE_IS."
