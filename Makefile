PYTHON ?= python3
# The FAISS build: cpu or gpu.
FAISS ?= cpu
BIN := .venv/bin
INSTALLED := .venv/installed
# A process a core, with one thread each. A file's tests stay together, since they share trained models.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow lint docs bench bench-commands install

demo: $(INSTALLED)
	$(BIN)/slotlens demo

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python -m docs.generate

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ONLY)

bench-commands: $(INSTALLED)
	$(BIN)/python -m benchmarks.commands $(ONLY)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$(FAISS),clevr,datasets,vit,cluster,dev]"
	touch $@
