# The first two stages are the same in every TensorFlow image, so that they share their heavy layer.
FROM --platform=linux/amd64 python:3.11-slim-bookworm AS libraries
RUN pip install --no-cache-dir uv==0.14.0 && python -m venv --without-pip /opt/venv
COPY services/tensorflow-layer.txt /build/tensorflow-layer.txt
RUN uv pip install --no-cache --no-deps --compile-bytecode --python /opt/venv/bin/python -r /build/tensorflow-layer.txt

FROM --platform=linux/amd64 python:3.11-slim-bookworm AS base
COPY --from=libraries /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/app PYTHONUNBUFFERED=1 HOME=/tmp USER=molbeam
WORKDIR /tmp

FROM libraries AS code
COPY src /app
COPY services/preprocessor/molbeam_preprocessor /app/molbeam_preprocessor
COPY services/predictor/molbeam_predictor /app/molbeam_predictor
RUN python -m compileall -q /app && mkdir -m 1777 /empty

FROM base
COPY --from=code /app /app
COPY --from=code --chown=10001:10001 /empty /scratch
USER 10001:10001
CMD ["python", "-m", "apache_beam.runners.worker.worker_pool_main", "--service_port=50000"]
