# The server and the workers. From the repository's root: docker build --platform linux/amd64 -f infra/Dockerfile .
# The platform must match the `architecture` setting of infra/: linux/arm64 is ARM64.
# With `--target concourse`, the Concourse resource type.
FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package stackturn

FROM golang:1.26.8-bookworm AS go

FROM node:22.20.0-bookworm-slim AS tools
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
# Debian replaces a version when it mends it, so pinning these would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends awscli ca-certificates curl git git-lfs make openssh-client python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && npm install --global pnpm@10.34.10 mise@2026.9.15 \
    && corepack enable yarn \
    && python3 -m venv /opt/python \
    && /opt/python/bin/pip install --no-cache-dir uv==0.13.15 poetry==2.5.3 \
    && ln -s /opt/python/bin/uv /opt/python/bin/poetry /usr/local/bin/
RUN MISE_DATA_DIR=/opt/mise mise install kubectl@1.34.3 \
    && ln -s "$(MISE_DATA_DIR=/opt/mise mise bin-paths kubectl@1.34.3)/kubectl" /usr/local/bin/
COPY --from=go /usr/local/go /usr/local/go
COPY scripts/lib /opt/stackturn/lib
ENV PATH=/opt/pulumi:/usr/local/go/bin:$PATH
RUN mkdir /opt/pulumi && bash -ec '. /opt/stackturn/lib/tools.sh && pulumi_from_release /opt/pulumi'
COPY --from=build /src/target/release/stackturn /usr/local/bin/stackturn

FROM tools AS concourse
RUN mkdir /opt/resource && for name in check "in" out; do ln -s /usr/local/bin/stackturn "/opt/resource/$name"; done

# The worker is root so that it can run the repositories' code as someone else. It adds a user for each further slot.
FROM tools
RUN useradd --system --no-create-home program
ENV STACKTURN_DATA_DIR=/var/lib/stackturn STACKTURN_RUN_AS=program
ENTRYPOINT ["stackturn"]
CMD ["serve", "--listen", "0.0.0.0:8484"]
