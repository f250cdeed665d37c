# From the repository's root:
#   docker build -f config/Dockerfile -t triager .
#   docker run -e GITHUB_TOKEN -v triager:/data -p 127.0.0.1:8080:8080 triager serve --listen 0.0.0.0:8080 --repo OWNER/REPO

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

# A release puts its own binaries in this stage's place, with --build-context, so that nothing is compiled twice.
FROM scratch AS binaries
ARG TARGETARCH
COPY --from=build /usr/local/bin/triager /$TARGETARCH/triager

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system triager \
    && install -d -o triager /data
ARG TARGETARCH
COPY --from=binaries --chmod=755 /$TARGETARCH/triager /usr/local/bin/triager
USER triager
WORKDIR /data
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["triager"]
CMD ["serve", "--listen", "0.0.0.0:8080"]
