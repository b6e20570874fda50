# `make dist` builds the same image without Docker: both take their files from hack/rootfs.sh.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION
RUN GOARCH=$TARGETARCH hack/rootfs.sh /rootfs

FROM scratch
COPY --from=build /rootfs /
USER 65532:65532
ENV PORT=8080
EXPOSE 8080
ENTRYPOINT ["/tidewire"]
CMD ["serve"]
