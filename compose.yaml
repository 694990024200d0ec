# A front end and workers on PostgreSQL and Temporal. Untested: no Docker engine has run it. See docs/guides/deploy.md.
#
#   export CLUSTER=./my-team POSTGRES_PASSWORD=$(openssl rand -hex 16) CONVOKE_STORE_KEY=$(openssl rand -hex 32)
#   docker compose up --build --scale worker=3
#   docker compose exec front convoke token create me --scope admin

x-convoke: &convoke
  image: convoke-temporal
  build:
    context: .
    args: {CARGO_FLAGS: --features temporal}
  environment:
    CONVOKE_WORKSPACES: /data/workspaces
    CONVOKE_STORE: postgres://convoke:${POSTGRES_PASSWORD:?}@postgres/convoke
    CONVOKE_STORE_KEY: ${CONVOKE_STORE_KEY:?}
    CONVOKE_TEMPORAL: temporal:7233
  volumes:
    - ${CLUSTER:?name the cluster's folder}:/cluster:ro
    - cache:/data
  depends_on:
    postgres: {condition: service_healthy}
  # Room for `server.drain`, and for the writes in flight after it.
  stop_grace_period: 3m
  restart: unless-stopped

services:
  front:
    <<: *convoke
    command: [serve, --workers, "0", --listen, "0.0.0.0:8700"]
    ports: ["127.0.0.1:8700:8700"]

  worker:
    <<: *convoke
    command: [worker]
    deploy: {replicas: 2}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: convoke
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, convoke]
      interval: 2s
      retries: 30
    restart: unless-stopped

  # The development server, which keeps nothing. Convoke tells it again of whatever it forgets.
  temporal:
    image: temporalio/temporal:latest
    command: [server, start-dev, --ip, 0.0.0.0]
    ports: ["127.0.0.1:8233:8233"]
    restart: unless-stopped

volumes:
  cache:
  postgres:
