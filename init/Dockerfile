# An image with only the static programs. From the top of the source tree:
#     docker build --file init/Dockerfile --tag ringlogd .

ARG BUILDER=rust:1.95-alpine
FROM $BUILDER AS build
# hadolint ignore=DL3018
RUN apk add --no-cache ca-certificates-bundle gcc musl-dev tzdata
WORKDIR /source
COPY . .
# A directory in the source tree, outside target, with static programs to use in place of a build.
ARG BINARIES=
RUN binaries=${BINARIES:-$(init/build-static)} && init/stage-image --binaries "$binaries" /image
RUN strip /image/usr/sbin/ringlogd /image/usr/bin/ringlogctl

FROM scratch
COPY --from=build /image/ /
ENV PATH=/usr/sbin:/usr/bin
EXPOSE 5514/tcp 5514/udp
VOLUME /var/lib
HEALTHCHECK --interval=30s --timeout=5s CMD ["/usr/bin/ringlogctl", "health"]
# The flag is for `docker run --init`, under which it is not PID 1.
ENTRYPOINT ["/usr/sbin/ringlogd", "--foreground"]
