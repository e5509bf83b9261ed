# From the repository's root: docker build -f deploy/Dockerfile -t svcops:0.2.0 .

FROM rust:1.95-alpine AS build
RUN apk add --no-cache gcc musl-dev
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked --bin svcops

# The binary is static, and the cluster's CA comes with the ServiceAccount, so the image needs nothing else.
FROM scratch
COPY --from=build /src/target/dist/svcops /svcops
USER 65532:65532
EXPOSE 50051 8080
ENTRYPOINT ["/svcops"]
CMD ["serve"]
