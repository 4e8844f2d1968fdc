#!/usr/bin/env bash
# Builds the real programs that the tests run against, once, into a cache outside the checkout.
# Usage: build.sh [skillspec] [jaeger] [otelcol] [zipkin] [windows] [skillspec.exe] [agents] [frameworks]
#   [frameworks-older-sdk] [phoenix] [mlflow] [actionlint]    (default: all)
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
peers=${SKILLSPEC_OTEL_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/skillspec-otel/peers}
oldest_python=$(cat "$here/../../.python-version")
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

build_actionlint() {
  need micromamba actionlint https://mamba.readthedocs.io
  micromamba create --quiet --yes --prefix "$PWD/actionlint" --channel conda-forge actionlint=1.7.12
  cp actionlint/bin/actionlint "$peers/bin/actionlint"
}

build_zipkin() {
  need mvn Zipkin https://maven.apache.org
  mvn --quiet --batch-mode dependency:copy -Dartifact=io.zipkin:zipkin-server:3.6.1:jar:exec -DoutputDirectory=.
  mv zipkin-server-3.6.1-exec.jar "$peers/bin/zipkin.jar"
}

# Windows Python with our dependencies, and a Wine prefix to run it in. The package itself is run from the checkout.
build_windows() {
  need wine "Windows Python" "your system's packages"
  need micromamba "Windows Python" https://mamba.readthedocs.io
  need x86_64-w64-mingw32-gcc "Windows Python" "your system's packages (gcc-mingw-w64-x86-64)"
  rm -rf "$peers/windows"
  micromamba create --quiet --yes --prefix "$peers/windows/python" --platform win-64 --channel conda-forge python="$oldest_python"
  windows_requirements >requirements.txt
  python3 -m pip install --quiet --requirement requirements.txt --only-binary=:all: \
    --platform win_amd64 --python-version "$oldest_python" --target "$peers/windows/python/Lib/site-packages"
  export WINEPREFIX=$peers/windows/prefix WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml="
  wine winecfg -v win10 </dev/null >/dev/null 2>&1 # this makes the prefix, which would otherwise be Windows 7
  local library=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
  [ -e "$library" ] || x86_64-w64-mingw32-gcc -shared -o "$library" "$here/bcryptprimitives.c" -ladvapi32
  # Under Wine, Python needs pipes, not files, for its standard streams.
  wine "$peers/windows/python/python.exe" -c "import hyperscan, msgspec, re2, watchfiles" </dev/null 2>&1 | cat >&2
  mv requirements.txt "$peers/windows/requirements.txt"
}

# SkillSpec for Windows, compiled here. Rust's standard library is built from source too, since rustup may be absent.
build_skillspec.exe() {
  need micromamba "SkillSpec for Windows" https://mamba.readthedocs.io
  need x86_64-w64-mingw32-gcc "SkillSpec for Windows" "your system's packages (gcc-mingw-w64-x86-64)"
  micromamba create --quiet --yes --prefix "$PWD/rust" --channel conda-forge rust=1.96.0 rust-src=1.96.0
  export PATH=$PWD/rust/bin:$PATH RUSTC_BOOTSTRAP=1
  local target=x86_64-pc-windows-gnu rustlib=$PWD/rust/lib/rustlib
  mkdir -p "$rustlib/$target/lib"
  for object in rsbegin rsend; do
    rustc --target $target --emit=obj -o "$rustlib/$target/lib/$object.o" "$rustlib/src/rust/library/rtstartup/$object.rs"
  done
  cargo install skillspec --quiet --locked --version 0.2.2 --debug --target $target -Zbuild-std --root "$PWD"
  mv bin/skillspec.exe "$peers/bin/skillspec.exe"
}

# Copies of their own, which the tests run only inside a jail. Nothing here is on the PATH.
build_agents() {
  need npm "the coding agents" https://nodejs.org
  npm install --silent --ignore-scripts --prefix "$PWD" @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4
  mv node_modules "$peers/bin/agents"
}

# Agent frameworks and hosts, with our dependencies. They need two environments, since some hold the SDK back.
# The first has OpenInference's instrumentation, which holds Python back.
build_frameworks() { build_environment frameworks "python$oldest_python"; }
build_frameworks-older-sdk() { build_environment frameworks-older-sdk; }

# Each store has an environment of its own, since their dependencies clash.
build_phoenix() { build_environment phoenix; }
build_mlflow() { build_environment mlflow; }

build_environment() {
  "${2:-python3}" -m venv --clear "$peers/$1"
  environment_requirements "$1" >requirements.txt
  "$peers/$1/bin/pip" install --quiet --disable-pip-version-check --requirement requirements.txt
  mv requirements.txt "$peers/$1/requirements.txt"
}

environment_requirements() {
  cat "$here/$1.txt"
  [[ $1 != frameworks* ]] || our_requirements
}

our_requirements() {
  python3 - "$here/../../pyproject.toml" <<'END'
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    print(*tomllib.load(file)["project"]["dependencies"], sep="\n")
END
}

# pip judges a requirement's marker by the system that it runs on, so those for Windows are taken out here.
windows_requirements() {
  our_requirements | cut -d ';' -f 1
  echo colorama
}

is_built() {
  if [ "$1" = windows ]; then
    [ "$(windows_requirements)" = "$(cat "$peers/windows/requirements.txt" 2>/dev/null)" ]
  elif [ -e "$here/$1.txt" ]; then
    [ "$(environment_requirements "$1")" = "$(cat "$peers/$1/requirements.txt" 2>/dev/null)" ]
  else
    [ -e "$peers/bin/$1" ] || [ -e "$peers/bin/$1.jar" ]
  fi
}

[ $# -gt 0 ] || set -- skillspec jaeger otelcol zipkin windows skillspec.exe agents frameworks frameworks-older-sdk phoenix mlflow actionlint
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for peer in "$@"; do
  if is_built "$peer"; then continue; fi
  echo "Building $peer into $peers; the first time takes a few minutes." >&2
  mkdir "$scratch/$peer"
  (cd "$scratch/$peer" && "build_$peer")
done
