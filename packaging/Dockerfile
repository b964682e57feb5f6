# From the repository's root: docker build -f packaging/Dockerfile -t gpuprof .
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/userspace/cli --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists
COPY --from=build /usr/local/bin/gpuprof /usr/bin/
VOLUME /var/lib/gpuprof
ENTRYPOINT ["gpuprof"]
CMD ["agent"]
