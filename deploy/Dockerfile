# From the repository's root:
#   docker build -f deploy/Dockerfile -t habitus:0.1.0 .
#   docker build -f deploy/Dockerfile -t habitus-train:0.1.0 --target train .
FROM python:3.11-slim-bookworm AS base
# numba caches beside the sources by default, and those belong to root.
ENV NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
RUN useradd --uid 10001 --create-home habitus
WORKDIR /home/habitus
ENTRYPOINT ["habitus"]
CMD ["--help"]

# For `train`, `score` and `evaluate`. PyPI's torch would bring gigabytes of CUDA.
FROM base AS train
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch
# hadolint ignore=DL3013
RUN --mount=type=bind,target=/src,rw pip install --no-cache-dir "/src[train]"
USER 10001:10001

FROM base AS engine
# hadolint ignore=DL3013
RUN --mount=type=bind,target=/src,rw pip install --no-cache-dir /src
USER 10001:10001
