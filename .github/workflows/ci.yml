name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: { python-version: "3.11" }
      - run: .ci/run
        env: { MOLBEAM_TEST_DATA: "" }
      - run: make test-install

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: { python-version: "3.11" }
      - name: Require the real TF Serving image
        run: docker pull tensorflow/serving:2.21.0
      - name: Compose, and the conformance suite against TF Serving
        run: make test-containers

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: helm/kind-action@v1
        with: { cluster_name: kind }
      - run: docker compose build
      - run: kind load docker-image molbeam/{extractor,preprocessor,trainer,predictor,serving}:0.1.0
      - run: kubectl apply -f k8s/
      - run: kubectl -n molbeam wait --for=condition=complete job --all --timeout=20m
      - run: kubectl -n molbeam rollout status deployment/serving --timeout=2m
      - run: make k8s-rerun
      - run: kubectl -n molbeam wait --for=condition=complete job --all --timeout=10m
      - name: Call the model
        run: |
          kubectl -n molbeam port-forward service/serving 8501 &
          curl --fail-with-body --retry 10 --retry-connrefused http://127.0.0.1:8501/v1/models/molecules:predict \
            -d '{"instances":[{"TotalC":7,"TotalH":8,"TotalO":4,"TotalN":0}]}'
      - if: failure()
        run: kubectl -n molbeam logs -l app --all-containers --prefix --tail=100
