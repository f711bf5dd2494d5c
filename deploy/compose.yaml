# Three replicas on PostgreSQL, behind nginx. docs/replicas.md has the steps.
name: parchin

x-replica: &replica
  build: { context: .., dockerfile: deploy/Dockerfile }
  init: true
  restart: unless-stopped
  stop_grace_period: 15s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [front, store]
  volumes: ["./project:/project:ro"]
  environment:
    # The `store` network does not leave this machine. Drop `sslmode` for a database that is elsewhere.
    PARCHIN_STORE: postgres://parchin@database/parchin?sslmode=disable
    PGPASSWORD: ${DATABASE_PASSWORD:?put DATABASE_PASSWORD into deploy/.env}
    OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
  depends_on:
    database: { condition: service_healthy }

services:
  parchin-1: *replica
  parchin-2: *replica
  parchin-3: *replica

  database:
    image: postgres:17
    restart: unless-stopped
    networks: [store]
    volumes: ["database:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: parchin
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?put DATABASE_PASSWORD into deploy/.env}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=parchin]
      interval: 2s
      retries: 30

  balancer:
    image: nginx:stable
    restart: unless-stopped
    networks: [front]
    ports: ["${LISTEN:-127.0.0.1:8443}:443"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    secrets: [server.pem, server.key]
    # nginx looks the replicas up when it starts.
    depends_on:
      parchin-1: &ready { condition: service_healthy, restart: true }
      parchin-2: *ready
      parchin-3: *ready

networks:
  front:
  store: { internal: true }

secrets:
  server.pem: { file: ./server.pem }
  server.key: { file: ./server.key }

volumes:
  database:
