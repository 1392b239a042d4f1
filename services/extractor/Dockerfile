FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0 && python -m venv --without-pip /opt/venv
COPY services/extractor/requirements.txt /build/extractor/requirements.txt
RUN uv pip install --no-cache --no-deps --compile-bytecode --python /opt/venv/bin/python -r /build/extractor/requirements.txt
COPY src/molbeam /app/molbeam
COPY services/extractor/molbeam_extractor /app/molbeam_extractor
RUN python -m compileall -q /app

FROM python:3.11-slim-bookworm
COPY --from=build /opt/venv /opt/venv
COPY --from=build /app /app
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/app PYTHONUNBUFFERED=1 HOME=/tmp USER=molbeam
WORKDIR /tmp
USER 10001:10001
CMD ["python", "-m", "molbeam_extractor"]
