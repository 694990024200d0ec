# Untested: no Docker engine has built or run this file. See docs/guides/install.md.

FROM rust:1.95-bookworm AS build
# Pass --no-default-features here to leave out the embedded models and the document formats.
ARG CARGO_FLAGS=
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/convoke --root /built $CARGO_FLAGS

FROM debian:bookworm-slim
# git fetches skills, and tini reaps what MCP servers leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates fonts-wqy-microhei git tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home convoke \
    && install --directory --owner convoke --group convoke /cluster /data
COPY --from=build /built/bin/convoke /usr/local/bin/convoke
USER convoke
ENV CONVOKE_STORE=/data/store CONVOKE_CACHE=/data/cache
VOLUME /data
WORKDIR /cluster
EXPOSE 8700
ENTRYPOINT ["tini", "--", "convoke"]
CMD ["serve", "--listen", "0.0.0.0:8700"]
