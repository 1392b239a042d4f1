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
  "${engine[@]}" build -q -f tests/containers/java-stand-in.Dockerfile \
    -t docker.io/library/eclipse-temurin:17-jre -t docker.io/library/maven:3.9-eclipse-temurin-17 tests/containers
  "${engine[@]}" build -q -f tests/containers/flink-stand-in.Dockerfile \
    -t docker.io/library/flink:1.20.3-scala_2.12-java17 tests/containers
  # Maven in the build uses what the host's Maven has fetched.
  "${engine[@]}" build -q -f services/flink/job-server.Dockerfile -v "$HOME/.m2:/root/.m2" \
    -t docker.io/molbeam/flink-job-server:0.1.0 .
else
  docker compose --profile flink build
  make flink-image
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

if [[ $1 == *kubernetes* ]]; then
  inside+=("${KUBE_API:?must name the control-plane wrapper}")
  "$KUBE_API" true # it may have to install itself, and the checks run without a network
fi
"${inside[@]}" pytest -x -v -s "$@"
echo "All checks passed. The serving image was: $SERVING_IMAGE_IS."
