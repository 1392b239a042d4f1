PYTHON ?= python3
VENV ?= .venv
TOOLS ?= $(HOME)/.cache/molbeam
# A folder of real data, for the checks and benchmarks that need it. docs/testing.md has its layout.
DATA ?=
BIN = $(VENV)/bin
JOBS = extractor preprocessor trainer predictor
WITH_DATA = $(if $(DATA),--data=$(abspath $(DATA)))
export PATH := $(abspath $(BIN)):$(TOOLS)/minio/bin:$(PATH)

.PHONY: demo install minio lint test test-install test-faults test-containers test-kubernetes test-flink fuzz benchmark accuracy flink-image k8s-rerun pin

demo: install
	$(BIN)/molbeam run --output molbeam-store/demo-predictions.csv

install: $(VENV)/installed
$(VENV)/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	test -x $(BIN)/uv || $(BIN)/python -m pip install -q -c constraints.txt uv
	$(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -c constraints.txt -e '.[dev]'
	touch $@

# The tests run against a real MinIO server, and the backups in the docs use its client.
minio: install
	test -x $(TOOLS)/minio/bin/mc || $(BIN)/python scripts/install_minio.py $(TOOLS)/minio

lint: install
	ruff check . && ruff format --check . && mypy && lint-imports

test: minio
	$(BIN)/pytest -n 2 --dist loadfile $(WITH_DATA)

test-install: install
	tests/install_checks.sh

test-faults: minio
	$(BIN)/pytest tests/test_faults.py --faults=40 -s

$(TOOLS)/flink/job-server.jar: services/flink/pom.xml
	mvn -B -q -f $< package -Doutput=$(@D) && touch $@

CONTAINER_TOOLS = minio $(if $(CONTAINER_LAB),$(TOOLS)/flink/job-server.jar)

test-containers: $(CONTAINER_TOOLS)
	tests/containers/run.sh tests/containers/compose_checks.py $(WITH_DATA)

test-kubernetes: $(CONTAINER_TOOLS)
	tests/containers/run.sh tests/containers/kubernetes_checks.py

test-flink: minio $(TOOLS)/flink/job-server.jar
	FLINK_JOB_SERVER_JAR=$(TOOLS)/flink/job-server.jar $(BIN)/pytest tests/flink_checks.py -s

fuzz: install
	$(BIN)/python -m tests.fuzzing --seconds 600

benchmark: install
	$(BIN)/python -m benchmarks.throughput $(WITH_DATA)
	$(BIN)/python -m benchmarks.serving

accuracy: install
	$(BIN)/python -m benchmarks.accuracy $(WITH_DATA)

flink-image:
	docker build -f services/flink/job-server.Dockerfile -t molbeam/flink-job-server:0.1.0 .

# Jobs cannot be changed or restarted, so they are made again from what was last applied. The store is not touched.
k8s-rerun:
	jobs=$$(for job in $(JOBS); do kubectl -n molbeam apply view-last-applied job/$$job -o json || exit; done) && \
	kubectl -n molbeam delete job $(JOBS) --cascade=foreground --wait && \
	kubectl -n molbeam patch configmap molbeam -p "{\"data\":{\"MOLBEAM_RUN_ID\":\"$$(date -u +%Y%m%d-%H%M%S)\"}}" && \
	printf '%s\n' "$$jobs" | kubectl apply -f -

pin: install
	scripts/pin.sh
