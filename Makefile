PYTHON ?= python3
BIN := .venv/bin
# One more than the cores, since many tests wait on a server.
WORKERS ?= $(shell $(PYTHON) -c "import os; print(os.cpu_count() + 1)")
PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve demo test soak lint bench

serve: .venv/serving
	$(BIN)/ctxfold serve $(ARGS)

demo: .venv/serving
	$(BIN)/ctxfold demo $(ARGS)

test: .venv/developing
	$(PYTEST) -m 'not soak' $(ARGS)

soak: .venv/developing
	$(PYTEST) -m soak $(ARGS)

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/developing
	$(BIN)/python -m benchmarks $(ARGS)

.venv/serving: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/developing: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/serving

$(BIN)/pip:
	$(PYTHON) -m venv .venv
