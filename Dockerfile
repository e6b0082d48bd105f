# The same two images as `make images`, for those who have Docker:
#
#   docker build --target weirline --tag weirline.invalid/weirline:0.1.0 .
#   docker build --target weirline-operator --tag weirline.invalid/weirline-operator:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    make build PROFILE=release && mkdir /out && \
    cp target/release/weirline target/release/weirline-agent target/release/weirline-operator /out/

# glibc, libgcc and CA certificates, with no shell.
FROM gcr.io/distroless/cc-debian12 AS base
USER 65532:65532

FROM base AS weirline-operator
COPY --from=build /out/weirline-operator /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/weirline-operator"]

FROM base AS weirline
COPY --from=build /out/weirline /out/weirline-agent /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/weirline"]
