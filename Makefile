PYTHON ?= python3
VENV ?= .venv
PEERS := $(or $(SKILLSPEC_OTEL_PEERS),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/skillspec-otel/peers)
export PATH := $(CURDIR)/$(VENV)/bin:$(PEERS)/bin:$(PATH)

.PHONY: demo test lint bench peers aligner

demo: $(VENV)/.base aligner
	$(VENV)/bin/skillspec-otel demo

test: $(VENV)/.dev aligner
	$(VENV)/bin/pytest -n auto --dist loadfile --cov $(TESTS)

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/lint-imports
	$(VENV)/bin/mypy
	$(VENV)/bin/mypy --platform win32 --cache-dir .mypy_cache/win32

bench: $(VENV)/.bench peers
	$(VENV)/bin/python -m benchmarks $(ONLY)

peers:
	tests/peers/build.sh

aligner:
	@if command -v skillspec >/dev/null; then :; \
	elif command -v cargo >/dev/null; then tests/peers/build.sh skillspec; \
	else echo "Skipped installing the skillspec aligner, so nothing will be aligned. Download it from" \
	  "https://github.com/modiqo/skillspec/releases, or get cargo from https://rustup.rs, and run make again."; fi

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	$(VENV)/bin/python -m compileall -q skillspec_otel
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(VENV)/bin/pip install --quiet --editable '.[rsi,$*]'
	@touch $@
