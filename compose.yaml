# `docker compose up` trains on the synthetic sample and serves the model. docs/compose.md has the rest.
name: molbeam

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 10s

x-store: &store
  MOLBEAM_STORE: s3://molbeam
  MOLBEAM_STORE_ENDPOINT_URL: http://minio:9000
  MOLBEAM_STORE_SHARED_CREDENTIALS_FILE: /credentials/credentials

x-settings: &settings
  <<: *store
  MOLBEAM_RECIPE: ${MOLBEAM_RECIPE:-}
  MOLBEAM_SOURCE: ${MOLBEAM_SOURCE:-}
  MOLBEAM_LABEL: ${MOLBEAM_LABEL:-}
  MOLBEAM_NAME: ${MOLBEAM_NAME:-}
  MOLBEAM_CONFIG: ${MOLBEAM_CONFIG:-}
  MOLBEAM_SERVER: serving:8500
  MOLBEAM_REST_URL: http://127.0.0.1:${MOLBEAM_REST_PORT:-8501}
  MOLBEAM_WAIT: "120"

x-phase: &phase
  <<: *hardened
  environment: *settings
  # Any other MOLBEAM_* setting, and AWS_* keys for s3:// sources, can go in .env.
  env_file: [{ path: .env, required: false }]
  volumes:
    - writer-credentials:/credentials:ro
    - temporary:/tmp
    - ${MOLBEAM_DATA:-./data}:/data:ro

x-store-image: &store-image ${MOLBEAM_STORE_IMAGE:-docker.io/pgsty/silo:RELEASE.2026-11-12T00-00-00Z}

x-predictor-image: &predictor-image
  image: molbeam/predictor:0.1.0
  pull_policy: never
  platform: linux/amd64

x-flink: &flink
  image: flink:1.20.3-scala_2.12-java17
  profiles: [flink]
  environment:
    FLINK_PROPERTIES: |
      jobmanager.rpc.address: flink-jobmanager
      taskmanager.numberOfTaskSlots: 2
      taskmanager.memory.process.size: 3g
      taskmanager.memory.jvm-metaspace.size: 512m
      taskmanager.network.sort-shuffle.min-buffers: 32
      restart-strategy.type: fixed-delay
      restart-strategy.fixed-delay.attempts: 6

services:
  credentials:
    <<: *hardened
    image: molbeam/serving:0.1.0
    pull_policy: never
    command: [python, -m, molbeam_serving.credentials, /generated]
    network_mode: none
    volumes:
      - root-credentials:/generated/root
      - writer-credentials:/generated/writer
      - reader-credentials:/generated/reader

  minio:
    <<: *hardened
    image: *store-image
    command: [server, /data, --console-address, ":9001"]
    environment:
      MINIO_ROOT_USER: root
      MINIO_ROOT_PASSWORD_FILE: /credentials/password
      HOME: /tmp
    ports:
      - 127.0.0.1:${MOLBEAM_S3_PORT:-9000}:9000
      - 127.0.0.1:${MOLBEAM_CONSOLE_PORT:-9001}:9001
    tmpfs: [/tmp]
    volumes:
      - store:/data
      - root-credentials:/credentials:ro
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 3s
      timeout: 5s
      retries: 40
    restart: unless-stopped
    depends_on:
      credentials: { condition: service_completed_successfully }

  bucket:
    <<: *hardened
    image: *store-image
    entrypoint: [sh, -ec]
    command:
      - |
        read -r password < /credentials/root/password || true
        export MC_HOST_store="http://root:$$password@minio:9000"
        mc mb --ignore-existing store/molbeam
        grant() {
          echo '{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":['"$$2"'],
            "Resource":["arn:aws:s3:::molbeam","arn:aws:s3:::molbeam/*"]}]}' > /tmp/policy.json
          read -r password < "/credentials/$$1/password" || true
          mc admin policy create store "molbeam-$$1" /tmp/policy.json
          mc admin user add store "$$1" "$$password"
          case $$(mc admin user info store "$$1") in
            *"molbeam-$$1"*) ;;
            *) mc admin policy attach store "molbeam-$$1" --user "$$1" ;;
          esac
        }
        reading='"s3:GetBucketLocation","s3:ListBucket","s3:GetObject"'
        grant reader "$$reading"
        grant writer "$$reading"',"s3:PutObject","s3:DeleteObject","s3:AbortMultipartUpload"'
    environment: { HOME: /tmp, MC_CONFIG_DIR: /tmp/mc }
    tmpfs: [/tmp]
    volumes:
      - root-credentials:/credentials/root:ro
      - writer-credentials:/credentials/writer:ro
      - reader-credentials:/credentials/reader:ro
    depends_on:
      minio: { condition: service_healthy }

  extractor:
    <<: *phase
    image: molbeam/extractor:0.1.0
    pull_policy: never
    build: { context: ., dockerfile: services/extractor/Dockerfile }
    depends_on:
      bucket: { condition: service_completed_successfully }

  preprocessor:
    <<: *phase
    image: molbeam/preprocessor:0.1.0
    pull_policy: never
    platform: linux/amd64
    build: { context: ., dockerfile: services/preprocessor/Dockerfile }
    depends_on:
      extractor: { condition: service_completed_successfully }

  trainer:
    <<: *phase
    image: molbeam/trainer:0.1.0
    pull_policy: never
    platform: linux/amd64
    build: { context: ., dockerfile: services/trainer/Dockerfile }
    depends_on:
      preprocessor: { condition: service_completed_successfully }

  predictor:
    <<: [*phase, *predictor-image]
    build: { context: ., dockerfile: services/predictor/Dockerfile }
    depends_on:
      trainer: { condition: service_completed_successfully }
      serving: { condition: service_started }

  sync:
    <<: *hardened
    image: molbeam/serving:0.1.0
    pull_policy: never
    build: { context: ., dockerfile: services/serving/Dockerfile }
    command: [python, -m, molbeam_serving, --status-url, "http://serving:8501"]
    environment: *store
    volumes:
      - reader-credentials:/credentials:ro
      - served:/served
    healthcheck:
      test: [CMD, test, -f, /served/models.config]
      interval: 3s
      retries: 40
    restart: unless-stopped
    depends_on:
      bucket: { condition: service_completed_successfully }

  serving:
    <<: *hardened
    image: tensorflow/serving:2.21.0
    platform: linux/amd64
    command:
      - --model_config_file=/served/models.config
      - --model_config_file_poll_wait_seconds=2
      - --monitoring_config_file=/served/monitoring.config
      - --enable_profiler=false
      - --max_num_load_retries=0
    user: "10001:10001"
    init: true # the image's entrypoint ignores SIGTERM
    ports:
      - 127.0.0.1:${MOLBEAM_GRPC_PORT:-8500}:8500
      - 127.0.0.1:${MOLBEAM_REST_PORT:-8501}:8501
    tmpfs: [/tmp]
    volumes:
      - served:/served:ro
    restart: unless-stopped
    depends_on:
      sync: { condition: service_healthy }

  # The `molbeam` command against the running stack: docker compose run --rm molbeam status
  molbeam:
    <<: [*phase, *predictor-image]
    profiles: [tools]
    entrypoint: [python, -m, molbeam_cli]
    command: [--help]
    working_dir: /data
    volumes:
      - writer-credentials:/credentials:ro
      - temporary:/tmp
      - ${MOLBEAM_DATA:-./data}:/data

  watcher:
    <<: [*phase, *predictor-image]
    profiles: [watch]
    command: [python, -m, molbeam_predictor, --watch, --input, "${MOLBEAM_INBOX:-/data/inbox}"]
    restart: unless-stopped
    depends_on:
      serving: { condition: service_started }

  flink-jobmanager:
    <<: *flink
    command: [jobmanager]

  flink-taskmanager:
    <<: *flink
    command: [taskmanager]
    volumes: ["flink-artifacts:/tmp/beam-artifact-staging"]
    depends_on: [flink-jobmanager]

  flink-job-server:
    image: molbeam/flink-job-server:0.1.0 # made by `make flink-image`
    pull_policy: never
    profiles: [flink]
    command: [--job-host=flink-job-server, "--flink-master=flink-jobmanager:8081"]
    volumes: ["flink-artifacts:/tmp/beam-artifact-staging"]
    depends_on: [flink-jobmanager]

  flink-workers:
    <<: *phase
    image: molbeam/flink-worker:0.1.0
    pull_policy: never
    platform: linux/amd64
    build: { context: ., dockerfile: services/flink/worker.Dockerfile }
    profiles: [flink]
    network_mode: service:flink-taskmanager # Beam has the two talk over localhost
    volumes: &flink-volumes
      - writer-credentials:/credentials:ro
      - temporary:/tmp
      - flink-scratch:/scratch
      - ${MOLBEAM_DATA:-./data}:/data:ro
    depends_on:
      bucket: { condition: service_completed_successfully }

  # Submits a phase to Flink: docker compose run --rm on-flink preprocess
  on-flink:
    <<: *phase
    image: molbeam/flink-worker:0.1.0
    pull_policy: never
    platform: linux/amd64
    profiles: [tools]
    entrypoint: [python, -m, molbeam_cli]
    command: [--help]
    environment:
      <<: *settings
      MOLBEAM_SCRATCH: /scratch
      MOLBEAM_BEAM_OPTIONS: >-
        ["--runner=PortableRunner", "--job_endpoint=flink-job-server:8099",
        "--artifact_endpoint=flink-job-server:8098", "--environment_type=EXTERNAL",
        "--environment_config=localhost:50000", "--parallelism=2"]
    volumes: *flink-volumes

volumes:
  store:
  served:
  temporary:
  root-credentials:
  writer-credentials:
  reader-credentials:
  flink-scratch:
  flink-artifacts:
