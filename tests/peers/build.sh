#!/usr/bin/env bash
# Builds the real programs that the tests run against, once, into a cache outside the checkout.
# Usage: build.sh [skillspec] [jaeger] [otelcol] [zipkin]    (default: all four)
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
peers=${SKILLSPEC_OTEL_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/skillspec-otel/peers}
mkdir -p "$peers/bin"

need() {
  command -v "$1" >/dev/null || { echo "Cannot build $2: $1 is not installed. Get it from $3" >&2; exit 1; }
}

build_skillspec() {
  need cargo skillspec https://rustup.rs
  cargo install skillspec --locked --version 0.2.2 --root "$peers"
}

build_jaeger() {
  need go Jaeger https://go.dev/dl
  go mod init peers
  go get -tool github.com/jaegertracing/jaeger/cmd/jaeger@v1.75.0 # this tag holds Jaeger v2.12
  go build -o "$peers/bin/jaeger" github.com/jaegertracing/jaeger/cmd/jaeger
}

build_otelcol() {
  need go "the Collector" https://go.dev/dl
  GOBIN=$PWD go install go.opentelemetry.io/collector/cmd/builder@v0.165.0
  ./builder --config "$here/collector-build.yaml"
  mv build/otelcol "$peers/bin/otelcol"
}

build_zipkin() {
  need mvn Zipkin https://maven.apache.org
  mvn --quiet --batch-mode dependency:copy -Dartifact=io.zipkin:zipkin-server:3.5.1:jar:exec -DoutputDirectory=.
  mv zipkin-server-3.5.1-exec.jar "$peers/bin/zipkin.jar"
}

[ $# -gt 0 ] || set -- skillspec jaeger otelcol zipkin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for peer in "$@"; do
  if [ -e "$peers/bin/$peer" ] || [ -e "$peers/bin/$peer.jar" ]; then continue; fi
  echo "Building $peer into $peers/bin; the first time takes a few minutes." >&2
  mkdir "$scratch/$peer"
  (cd "$scratch/$peer" && "build_$peer")
done
