# From the repository's root: docker build -f deploy/Dockerfile -t sapwood:0.1.0 .

FROM rust:1.95-slim-bookworm AS build
# librdkafka needs g++ and make, OpenSSL needs Perl, and etcd's client needs protoc with its
# well-known types.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libprotobuf-dev make perl protobuf-compiler \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package sapwood \
    && cp target/release/sapwood /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin sapwood \
    && install -d -o sapwood -g sapwood -m 0700 /var/lib/sapwood
COPY --from=build /usr/local/bin/sapwood /usr/local/bin/
COPY LICENSE-* /usr/share/doc/sapwood/
COPY deploy/entrypoint /usr/local/bin/
# Both ports stay on the container's loopback until SAPWOOD_LISTEN or SAPWOOD_ADMIN_LISTEN is set.
ENV SAPWOOD_DATA_DIR=/var/lib/sapwood
USER 10001:10001
EXPOSE 8663 8664
ENTRYPOINT ["/usr/local/bin/entrypoint"]
CMD ["up"]
