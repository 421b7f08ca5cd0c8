# Each target sets up what it needs. Only Python 3.11 or later and make are assumed.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The tests often wait on their servers, so three at once suit two cores.
PARALLEL := --numprocesses 3 --dist loadfile --no-loadscope-reorder
PAIRED := --numprocesses 2 --dist loadfile
PYTEST := $(BIN)/pytest $(PARALLEL)

# The tests start hundreds of interpreters, which should not each compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-extended test-all test-slow test-atari-all test-containers test-torch
.PHONY: test-torch-all test-firefox test-libraries lint docs bench constraints tools
.PHONY: test-lowest test-beside-trainers test-newest-python test-recipes test-rllib
.PHONY: test-rllib-all

run: $(VENV)/.games
	$(BIN)/openenv run atari_env
	$(BIN)/openenv run chess_env

test: $(VENV)/.dev
	$(PYTEST) -m 'not slow and not extended'

test-extended: $(VENV)/.dev tools
	$(PYTEST) -m 'extended and not slow'

test-all: test test-extended

test-slow: $(VENV)/.dev tools
	$(BIN)/pytest -m slow --ignore tests/torch --timeout 3600

test-atari-all: $(VENV)/.dev
	$(BIN)/pytest -m slow tests/atari --timeout 3600

test-containers: $(VENV)/.dev
	PYTHON="$(CURDIR)/$(BIN)/python" bash tests/containers/run.sh

# Playwright 1.66 sends a command that Firefox 153 lacks, so these get an earlier one.
test-firefox: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --upgrade --target $(VENV)/firefox playwright==1.62.0
	TEST_BROWSER=firefox PYTHONPATH=$(VENV)/firefox $(BIN)/pytest tests/web -m 'not slow'

# These train for minutes, so CI leaves them out.
TRAINING_RUNS := test_manual or test_ppo_atari or test_the_example or test_grpo or test_torchrl_long

# PyTorch has an environment of its own, so that no other test can come to depend on it.
test-torch: .venv-torch/.ready
	.venv-torch/bin/pytest -m slow tests/torch $(PAIRED) -k 'not ($(TRAINING_RUNS))'

test-torch-all: .venv-torch/.ready
	.venv-torch/bin/pytest -m slow tests/torch --timeout 1800

# RLlib pins an earlier Gymnasium, so it lies over that environment. Ray runs only in the rig.
RLLIB := PYTHON="$(CURDIR)/$(BIN)/python" RIG_ENGINES=none bash tests/containers/rig/with-rig.sh \
	env PYTHONPATH="$(CURDIR)/.venv-torch/rllib" .venv-torch/bin/pytest -p no:cacheprovider tests/rllib

test-rllib: .venv-torch/rllib/.ready
	$(RLLIB)

test-rllib-all: .venv-torch/rllib/.ready
	$(RLLIB) -m '' --timeout 1800

# The benchmark libraries have one too, since the runtime must serve them without depending on them.
test-libraries: .venv-libraries/.ready
	.venv-libraries/bin/pytest $(PAIRED) tests/libraries

test-lowest: $(VENV)/.dev
	$(BIN)/pytest tests/dependencies/test_lowest.py

# It resolves against whatever was released last, so CI leaves it out.
test-beside-trainers: $(VENV)/.dev
	$(BIN)/pytest tests/dependencies/test_trainers.py

# The frameworks' own dependencies are not pinned, so CI leaves this out too.
test-recipes: .venv-recipes/.ready
	.venv-recipes/bin/pytest tests/recipes

test-newest-python: .venv-newest/.ready
	.venv-newest/bin/python -m pytest $(PARALLEL) -m 'not slow and not extended' \
		-p tests.dependencies.without_wheels

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A broken link, a page that docs/index.md does not list, or a missing docstring is a warning.
docs: $(VENV)/.dev
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . build/docs
	@echo Open build/docs/index.html

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ONLY)

constraints: $(VENV)/.dev
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip --exclude setuptools > constraints.txt

tools:
	@bash tests/install-tools.sh

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.games: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable '.[atari,chess]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.games

.venv-torch/.ready: pyproject.toml constraints.txt tests/torch/requirements.txt
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/python -m pip install --quiet --requirement tests/torch/requirements.txt --editable '.[atari,chess,gym]'
	@touch $@

.venv-torch/rllib/.ready: tests/rllib/requirements.txt | .venv-torch/.ready $(VENV)/.dev
	$(BIN)/uv pip install --quiet --system-certs --python .venv-torch --target $(@D) --no-deps \
		--requirement tests/rllib/requirements.txt
	@touch $@

.venv-libraries/.ready: pyproject.toml constraints.txt tests/libraries/requirements.txt | $(VENV)/.dev
	$(PYTHON) -m venv --without-pip .venv-libraries
	$(BIN)/uv pip install --quiet --system-certs --python .venv-libraries --constraint constraints.txt \
		--requirement tests/libraries/requirements.txt --editable '.[atari,chess,gym,video]'
	@touch $@

.venv-recipes/.ready: pyproject.toml tests/recipes/requirements.txt | $(VENV)/.dev
	$(PYTHON) -m venv --without-pip .venv-recipes
	$(BIN)/uv pip install --quiet --system-certs --python .venv-recipes \
		--requirement tests/recipes/requirements.txt --editable '.[eval]'
	@touch $@

# This needs micromamba, and a C compiler for lz4.
.venv-newest/.ready: pyproject.toml constraints.txt tests/dependencies/newest-python.txt | $(VENV)/.dev
	rm -rf .venv-newest
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-newest/conda" --channel conda-forge python=3.15.1
	.venv-newest/conda/bin/python -m venv .venv-newest
	grep -vE '^(numpy|scipy)==' constraints.txt > .venv-newest/constraints.txt
	$(BIN)/uv pip install --quiet --system-certs --python .venv-newest --editable '.[dev]' \
		--constraint .venv-newest/constraints.txt --overrides tests/dependencies/newest-python.txt
	@touch $@
