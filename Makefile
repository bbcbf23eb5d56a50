PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark check-install

demo: .venv/installed
	$(BIN)/stillwell demo -o stillwell-demo

test: .venv/installed
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	-$(BIN)/python benchmarks/speed.py
	-$(BIN)/python benchmarks/month.py
	-$(BIN)/python benchmarks/fuzz.py
	-$(BIN)/python benchmarks/fuzz_stored.py
	-$(BIN)/python benchmarks/kills.py
	-$(BIN)/python benchmarks/simulated.py
	-$(BIN)/python benchmarks/public.py
	-$(BIN)/python benchmarks/live.py
	-$(BIN)/python benchmarks/console.py
	-$(BIN)/python benchmarks/surrogates.py
	-$(BIN)/python benchmarks/first_paper.py
	-$(BIN)/python benchmarks/second_paper.py

check-install: .venv/installed
	.ci/check-install

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[train,kafka,explain,dev]'
	touch $@
