PYTHON ?= python3
TORCH ?= torch==2.16.0
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.installed
	$(BIN)/analog-depth demo --out demo --overwrite

test: .venv/.test-installed
	ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST OMP_NUM_THREADS=1 \
		$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

lint: .venv/.test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/.installed: setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[export,eval,train]"
	touch $@ .venv/COLCON_IGNORE

.venv/.test-installed: .venv/.installed requirements-test.txt
	$(BIN)/pip install --quiet --requirement requirements-test.txt
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python depth-anything-3==0.1.1 scipy-stubs
	touch $@
