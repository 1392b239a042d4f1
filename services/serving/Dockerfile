FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0 && python -m venv --without-pip /opt/venv
COPY services/serving/requirements.txt /build/serving/requirements.txt
RUN uv pip install --no-cache --no-deps --compile-bytecode --python /opt/venv/bin/python -r /build/serving/requirements.txt
COPY src/molbeam /app/molbeam
COPY services/serving/molbeam_serving /app/molbeam_serving
RUN python -m compileall -q /app

FROM python:3.11-slim-bookworm
COPY --from=build /opt/venv /opt/venv
COPY --from=build /app /app
# A new volume takes its owner from the folder that it covers.
RUN install -d -o 10001 -g 10001 /served /generated/root /generated/writer /generated/reader
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/app PYTHONUNBUFFERED=1 HOME=/tmp USER=molbeam
WORKDIR /tmp
USER 10001:10001
CMD ["python", "-m", "molbeam_serving"]
