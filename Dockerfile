# One image for broker, workers and tools. Trainers must run its minor version of Python.
#
#   docker build --tag shardline .
#   docker build --tag shardline --build-arg BASE_IMAGE=python:3.12-slim --build-arg PACKAGES=scipy .
#
# The base is any Debian or Ubuntu image whose `python3` has pip and its headers. With the
# trainer's own image as the base, workers have every module that its transforms import.
ARG BASE_IMAGE=python:3.11-slim
# For S3, Google Cloud Storage, Azure and the Hugging Face Hub.
ARG DRIVERS="s3fs gcsfs adlfs huggingface_hub"

FROM ${BASE_IMAGE} AS build
USER 0
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
ARG DRIVERS
ARG PACKAGES=""
COPY . /source
RUN python3 -m pip wheel --no-cache-dir --wheel-dir /wheels \
    "/source[array-record,audio,image,parquet,remote,snappy]" ${DRIVERS} ${PACKAGES}

FROM ${BASE_IMAGE}
USER 0
ARG DRIVERS
ARG PACKAGES=""
RUN --mount=type=bind,from=build,source=/wheels,target=/wheels \
    PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir --no-index \
    --find-links /wheels "shardline[array-record,audio,image,parquet,remote,snappy]" ${DRIVERS} ${PACKAGES}

# A new named volume takes its owner from the folder that it covers. These folders stay empty,
# since containers that start together would race to copy their contents.
RUN groupadd --gid 10001 shardline \
    && useradd --uid 10001 --gid 10001 --no-create-home --no-log-init shardline \
    && install --directory --owner 10001 --group 10001 \
    /home/shardline /cache /credentials /data /keys /scratch

# Kubernetes can tell that a user is not root only by its number.
USER 10001:10001
ENV HOME=/home/shardline
WORKDIR /data
EXPOSE 7450 7451
ENTRYPOINT ["shardline"]
CMD ["--help"]
