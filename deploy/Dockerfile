# From the repository's root: docker build -f deploy/Dockerfile -t hotpin .
#
# Functions run in PYTHON_IMAGE, so name one that has their packages. Both images
# must be Debian or Ubuntu, and PYTHON_IMAGE must have a glibc that runs what GO_IMAGE
# builds: with the default, that of Debian 12 or Ubuntu 22.04.
ARG GO_IMAGE=golang:1.26-bookworm
ARG PYTHON_IMAGE=python:3.13-slim-bookworm

FROM ${GO_IMAGE} AS build
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends libzmq3-dev >/dev/null
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -tags grpcnotrace -trimpath -ldflags=-s -o /hotpin ./cmd/hotpin

FROM ${PYTHON_IMAGE}
# An image of your own may have ended as another user.
USER root
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends libzmq5 >/dev/null \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 7470 --create-home --home-dir /var/lib/hotpin hotpin \
 && install -d -o hotpin -m 700 /var/lib/hotpin/work /var/lib/hotpin/blobs
COPY --from=build /hotpin /usr/local/bin/hotpin
# A number, so that Kubernetes can tell that it is not root.
USER 7470
ENV HOTPIN_HOME=/var/lib/hotpin GLIBC_TUNABLES=glibc.malloc.hugetlb=1
# Containers share a host's CPUs, so one dedicates only those of a cpuset that it is given.
ENV HOTPIN_DEDICATE=cpuset
EXPOSE 7470 7471
# A member of any tier that listens on 7470 answers it.
HEALTHCHECK --interval=5s --timeout=10s --start-period=30s CMD ["hotpin", "ping", "curve://127.0.0.1:7470"]
ENTRYPOINT ["hotpin"]
# Docker's private network protects the plain HTTP on 7471. Publish that port only on the host's
# loopback (-p 127.0.0.1:7471:7471) or to a TLS proxy, or else set HOTPIN_TLS_CERT and HOTPIN_TLS_KEY.
CMD ["up", "--bind", "0.0.0.0", "--allow-plain-http"]
