PYTHON ?= python3
VENV ?= .venv
RIG ?= pushbroom
DURATION ?= 20
BIN := $(VENV)/bin
# Which ONNX Runtime to install.
RUNTIME ?= $(shell nvidia-smi >/dev/null 2>&1 && echo gpu || echo cpu)

.PHONY: demo test lint bench lowest

demo: $(VENV)/.base
	$(BIN)/prismd demo $(RIG) --duration $(DURATION)

test: $(VENV)/.dev
	$(BIN)/pytest -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks

# The tests, on the lowest declared version of everything that the daemon needs.
lowest:
	mkdir -p .venv-lowest
	sed -nE '/^train/q; s/.*"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > .venv-lowest/pins
	PIP_CONSTRAINT=.venv-lowest/pins $(MAKE) test VENV=.venv-lowest

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$(RUNTIME)]'
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$(RUNTIME),dev]'
	touch $@
