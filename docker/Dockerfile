# From the repository's root:
#   docker build -f docker/Dockerfile -t sentinel .
#   docker build -f docker/Dockerfile -t sentinel-tool-runner --target tool-runner .

FROM rust:1.95-slim-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends libssl-dev pkg-config \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --profile dist --locked --features postgres-tls \
    && cp target/dist/sentinel /sentinel

FROM debian:bookworm-slim AS plugin
ARG DOCKER_MCP_VERSION=v0.44.3
ARG TARGETARCH
ADD https://github.com/docker/mcp-gateway/releases/download/${DOCKER_MCP_VERSION}/docker-mcp-linux-${TARGETARCH}.tar.gz /plugin.tar.gz
RUN tar -xzf /plugin.tar.gz -C / --no-same-owner docker-mcp

FROM debian:bookworm-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home sentinel \
    && install -d -o sentinel -g sentinel /data \
    && ln -s sentinel /usr/local/bin/senteniel
COPY --from=build /sentinel /usr/local/bin/sentinel
COPY --chmod=755 docker/healthcheck /usr/local/bin/healthcheck
USER 10001:10001
WORKDIR /home/sentinel

FROM base AS tool-runner
COPY --from=docker:28-cli /usr/local/bin/docker /usr/local/bin/docker
COPY --from=plugin /docker-mcp /usr/local/libexec/docker/cli-plugins/docker-mcp
# Without this the plugin looks for Docker Desktop.
ENV DOCKER_MCP_IN_CONTAINER=1
EXPOSE 8100
HEALTHCHECK --interval=10s --start-period=30s CMD healthcheck 8100 /healthz
CMD ["sentinel", "tool-runner", "--host", "0.0.0.0"]

FROM base AS serve
# The config is /etc/sentinel/sentinel.toml, and the data is in /data/sentinel.
ENV HOST=0.0.0.0 PORT=8000 XDG_CONFIG_HOME=/etc XDG_DATA_HOME=/data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s CMD healthcheck "$PORT" /readyz
CMD ["sentinel", "serve"]
