PYTHON ?= python3
VENV ?= .venv
RIG ?= pushbroom
DURATION ?= 20
BIN := $(VENV)/bin
# Which ONNX Runtime to install.
RUNTIME ?= $(shell nvidia-smi >/dev/null 2>&1 && echo gpu || echo cpu)

.PHONY: demo test lint bench lowest aarch64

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

# The kernels' tests and a simulated flight, on an emulated Arm processor. See docs/devices.md.
ARM_TESTS ?= $(addprefix tests/pipeline/,test_calibration.py spectral/test_default_formulas.py \
	spectral/test_classical.py polarimetry/test_stokes.py dual_band/test_features.py \
	dual_band/test_spots.py registration materials yolo/test_detector.py) tests/drivers/test_makers.py

aarch64: .venv-aarch64/.ready
	.venv-aarch64/bin/python -m pytest --timeout 0 -o faulthandler_timeout=0 \
		tests/aarch64/flight.py $(ARM_TESTS)

.venv-aarch64/.ready: pyproject.toml tests/aarch64/setup.sh
	PYTHON=$(PYTHON) tests/aarch64/setup.sh .venv-aarch64
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Bytecode is made on every core, and not for tests or for the MAVLink dialects that nothing imports.
$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[$(RUNTIME)]'
	$(BIN)/python -m compileall -qq -j 0 $(VENV)/lib \
		-x 'site-packages/.*/(tests/|dialects/v.0/(?!(__init__|all|common|ardupilotmega)\.py))' || true
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$(RUNTIME),dev]'
	touch $@
