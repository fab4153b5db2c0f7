# From the repository's root: docker build -f deploy/Dockerfile -t mooring .
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
ARG TARGETOS TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags=-s -o /mooring ./cmd/mooring

# No USER: like external-attacher, it must open a socket that most drivers create as root.
FROM scratch
COPY --from=build /mooring /mooring
ENTRYPOINT ["/mooring"]
