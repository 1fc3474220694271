PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve demo test lint bench

serve: .venv/serving
	$(BIN)/ctxfold serve $(ARGS)

demo: .venv/serving
	$(BIN)/ctxfold demo $(ARGS)

test: .venv/developing
	$(BIN)/pytest $(ARGS)

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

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
