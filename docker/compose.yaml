# Sentinel with PostgreSQL, Prometheus and Docker's MCP gateway. docs/operations.md says how to start it.
name: sentinel

services:
  sentinel:
    build: { context: .., dockerfile: docker/Dockerfile, target: serve }
    environment:
      DATABASE_URL: postgres://sentinel:${POSTGRES_PASSWORD:?}@postgres/sentinel
      SENTINEL_SECRET_KEY: ${SENTINEL_SECRET_KEY:?}
      SENTINEL_ADMIN_KEY: ${SENTINEL_ADMIN_KEY:?}
      SENTINEL_AGENT_KEY: ${SENTINEL_AGENT_KEY:?}
      SENTINEL_METRICS_KEY: ${SENTINEL_METRICS_KEY:?}
      TOOL_BACKEND: mcp_stdio
      MCP_TOOL_RUNNER_URL: http://tool-runner:8100
      MCP_TOOL_RUNNER_TOKEN: ${MCP_TOOL_RUNNER_TOKEN:?}
    volumes:
      - ./sentinel.toml:/etc/sentinel/sentinel.toml:ro
      - data:/data
    ports: ["127.0.0.1:8000:8000"]
    networks: [default, ledger, tools]
    depends_on:
      postgres: { condition: service_healthy }
      tool-runner: { condition: service_started }
    # Calls in flight get 20 seconds to finish.
    stop_grace_period: 30s
    restart: unless-stopped

  # Whoever has the socket controls the host, so only this service has it, and only Sentinel has its token.
  tool-runner:
    build: { context: .., dockerfile: docker/Dockerfile, target: tool-runner }
    environment:
      MCP_TOOL_RUNNER_TOKEN: ${MCP_TOOL_RUNNER_TOKEN:?}
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock
    group_add: ["${DOCKER_GID:-0}"]
    networks: [tools]
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: sentinel
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - ledger:/var/lib/postgresql/data
    networks: [ledger]
    healthcheck:
      # Over TCP, since the server that only sets the database up listens on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sentinel]
      interval: 2s
      retries: 30
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - metrics:/prometheus
    secrets: [metrics_key]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

networks:
  ledger: { internal: true }
  tools: {}

secrets:
  metrics_key: { environment: SENTINEL_METRICS_KEY }

volumes:
  data: {}
  ledger: {}
  metrics: {}
