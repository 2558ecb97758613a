PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
# gymnax requires an older JAX, so it has a separate environment.
GYMNAX_VENV := .cache/gymnax
# JAX's CUDA build takes 5 GB, so only `make accelerator` installs it.
CUDA_VENV := .cache/cuda
PYTEST := pytest --numprocesses auto --dist worksteal
# JAX's compilation cache shortens the second run of an experiment.
RUN := JAX_COMPILATION_CACHE_DIR=.cache/jax JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0.1 $(BIN)/python -m

.PHONY: test test-slow test-gymnax lint docs adapters findings reproduce agreement grid poster \
	poster-quick general survival benchmark accelerator
.SECONDARY:

test: $(VENV)/test.installed
	$(BIN)/$(PYTEST) -m 'not slow and not gymnax'

test-slow: $(VENV)/test-slow.installed
	$(BIN)/$(PYTEST) -m 'slow and not gymnax'

test-gymnax: $(GYMNAX_VENV)/test-gymnax.installed
	$(GYMNAX_VENV)/bin/$(PYTEST) -m gymnax

lint: $(VENV)/lint.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/docs.installed
	$(BIN)/mkdocs build --strict

reproduce: $(VENV)/library.installed
	$(RUN) experiments.zhang2016.reproduce

agreement: $(VENV)/library.installed
	$(RUN) experiments.zhang2016.agreement

grid: $(VENV)/library.installed
	$(RUN) experiments.zhang2016.grid

poster: $(VENV)/library.installed
	$(RUN) experiments.zimmer2016.reproduce

poster-quick: $(VENV)/library.installed
	$(RUN) experiments.zimmer2016.reproduce --quick

findings: $(VENV)/library.installed
	for study in claims linear_defaults dimensions regret directed efficiency wall_time offline; do \
		$(RUN) experiments.findings.$$study || exit; \
	done

general: $(VENV)/test.installed
	$(RUN) experiments.general.reproduce $(ARGS)

adapters: $(GYMNAX_VENV)/adapters.installed
	$(GYMNAX_VENV)/bin/python -m experiments.adapters.learning
	$(GYMNAX_VENV)/bin/python -m experiments.adapters.every_agent

survival: $(VENV)/library.installed
	$(BIN)/python -m experiments.benchmarks.survival
	$(BIN)/python -m experiments.benchmarks.scale

benchmark: $(VENV)/test-slow.installed $(GYMNAX_VENV)/test-gymnax.installed
	for part in linear neural fit reports wide; do \
		$(BIN)/python -m experiments.benchmarks.$$part || exit; \
	done
	taskset --cpu-list 0 $(BIN)/python -m experiments.benchmarks.general
	$(GYMNAX_VENV)/bin/python -m experiments.benchmarks.wide gymnax

accelerator: $(CUDA_VENV)/accelerator.installed
	$(CUDA_VENV)/bin/python -m experiments.benchmarks.accelerator $(ARGS)

# ENVIRONMENT/GROUP.installed records that jaxac and one dependency group are installed.
.SECONDEXPANSION:
%.installed: pyproject.toml | $$(@D)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --group $(*F) --editable '.$(EXTRAS_$(*F))'
	touch $@

EXTRAS_test := [gymnasium]
EXTRAS_test-slow := [gymnasium,playground,tensorboard,video]
EXTRAS_test-gymnax := [gymnax]
EXTRAS_adapters := [gymnasium,gymnax,playground]

%/pyvenv.cfg:
	@$(PYTHON) --version || { \
		echo "jaxac requires Python $(PYTHON_VERSION), and '$(PYTHON)' did not run."; \
		echo "Install it with 'uv python install $(PYTHON_VERSION)', 'pyenv install $(PYTHON_VERSION)' or from python.org,"; \
		echo "or pass its path: make $(MAKECMDGOALS) PYTHON=/path/to/python"; \
		exit 1; \
	} >&2
	$(PYTHON) -m venv $(@D)
