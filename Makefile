PYTHON ?= python3
PEERS := $(or $(SKILLSPEC_OTEL_PEERS),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/skillspec-otel/peers)
export PATH := $(CURDIR)/.venv/bin:$(PEERS)/bin:$(PATH)

.PHONY: demo test lint bench peers aligner

demo: .venv/.base aligner
	.venv/bin/skillspec-otel demo

test: .venv/.dev aligner
	.venv/bin/pytest -n auto --dist loadfile --cov

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports
	.venv/bin/mypy
	.venv/bin/mypy --platform win32 --cache-dir .mypy_cache/win32

bench: .venv/.bench peers
	.venv/bin/python -m benchmarks $(ONLY)

peers:
	tests/peers/build.sh

aligner:
	@if command -v skillspec >/dev/null; then :; \
	elif command -v cargo >/dev/null; then tests/peers/build.sh skillspec; \
	else echo "Skipped installing the skillspec aligner, so nothing will be aligned. Download it from" \
	  "https://github.com/modiqo/skillspec/releases, or get cargo from https://rustup.rs, and run make again."; fi

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	.venv/bin/python -m compileall -q skillspec_otel
	@touch $@

.venv/.dev .venv/.bench: .venv/.%: .venv/.base
	.venv/bin/pip install --quiet --editable '.[rsi,$*]'
	@touch $@
