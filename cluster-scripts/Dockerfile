# From the checkout's root: docker build --file cluster-scripts/Dockerfile --tag quorlock .
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source --root /usr/local

FROM debian:bookworm-slim
RUN useradd --system quorlock && install -d -o quorlock -m 700 /var/lib/quorlock
COPY --from=build /usr/local/bin/quorlock /usr/local/bin/
USER quorlock
ENV QUORLOCK_DATA_DIR=/var/lib/quorlock QUORLOCK_LISTEN=0.0.0.0:7181 QUORLOCK_PEER_LISTEN=0.0.0.0:7281
VOLUME /var/lib/quorlock
EXPOSE 7181 7281
ENTRYPOINT ["quorlock"]
CMD ["serve"]
