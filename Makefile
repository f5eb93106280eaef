PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Compiled bytecode cuts the import of TensorFlow, which several steps pay, to a third.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode

.PHONY: run test lint image-test requirements servers

run: .venv/installed
	$(BIN)/towerline run $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -rfEs $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the image with buildah and runs every compiled step in it. Needs root.
image-test: .venv/installed-dev
	$(BIN)/python -m tests.image.check $(ARGS)

# The real S3 and Kubernetes servers that some tests start. Needs micromamba.
servers: .venv/servers/bin/weed

.venv/servers/bin/weed: | $(BIN)/uv
	micromamba create --yes --quiet --prefix $(abspath .venv/servers) --channel conda-forge \
		'seaweedfs>=4.18' 'kubernetes-server>=1.34' etcd

requirements: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --no-header --no-annotate pyproject.toml --all-extras --upgrade -o requirements.txt
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --group dev --upgrade -c requirements.txt -o requirements-dev.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: requirements.txt pyproject.toml | $(BIN)/uv
	$(INSTALL) -r requirements.txt -e .
	touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(INSTALL) -r requirements-dev.txt
	touch $@
