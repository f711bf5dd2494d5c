# From the repository's root: docker build -f deploy/Dockerfile -t parchin .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/cli --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --create-home parchin
COPY --from=build /usr/local/bin/parchin /usr/local/bin/
USER 10001
# An applied policy belongs to a folder, so every replica and every operator works in this one.
WORKDIR /project
EXPOSE 8787
HEALTHCHECK --interval=5s --timeout=3s CMD ["curl", "-fs", "http://127.0.0.1:8787/ready"]
ENTRYPOINT ["parchin"]
CMD ["serve", "--listen", "0.0.0.0:8787", "--behind-tls-proxy"]
