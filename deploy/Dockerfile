# One image for the server, the flow worker, Prefect's server and Dask. From the checkout:
#   docker build --file deploy/Dockerfile --tag poimen .
ARG BASE=python:3.11-slim-trixie

FROM ${BASE} AS build
ENV HF_HOME=/opt/poimen/models
WORKDIR /source
COPY . .
RUN python -m venv /opt/poimen/venv \
    && /opt/poimen/venv/bin/pip install --no-cache-dir --constraint constraints.txt '.[dask]'
# Both precisions of the default model, so that a container downloads nothing.
RUN /opt/poimen/venv/bin/python -I -c "from memory_pipeline.embedding.onnx import WEIGHTS, OnnxEmbedder; \
[OnnxEmbedder(precision).embed(['Does it load?']) for precision in WEIGHTS]" \
    && chmod -R a+rX /opt/poimen/models
RUN ln -s /opt/poimen/venv/lib/python3*/site-packages/memory_pipeline/_project /opt/poimen/project \
    && install -m 755 deploy/backup.py /opt/poimen/venv/bin/poimen-backup \
    && install -m 755 deploy/worker.sh /opt/poimen/venv/bin/poimen-worker

FROM ${BASE}
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home poimen \
    && install -d -o poimen -g poimen /data
COPY --from=build /opt/poimen /opt/poimen
# Only /data and /tmp are written to.
ENV PATH=/opt/poimen/venv/bin:$PATH \
    HOME=/tmp \
    POIMEN_HOME=/data/home \
    HF_HOME=/opt/poimen/models \
    HF_HUB_OFFLINE=1 \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/tmp/prefect-ui \
    PYTHONUNBUFFERED=1
USER 10001:10001
# `prefect deploy` finds prefect.yaml here.
WORKDIR /opt/poimen/project
EXPOSE 8080
CMD ["mem", "serve", "--host", "0.0.0.0", "--port", "8080"]
