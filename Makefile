# Every target installs what it needs into a virtual environment in this folder.
# It takes Python 3.11 or later and a C compiler. ARGS goes to the target's program.

PYTHON ?= python3
ARGS ?=

ENV := .venv
FRAMEWORKS_ENV := .venv-frameworks
TENSORFLOW_ENV := .venv-tensorflow
# What tests/service needs from the network, which it runs without.
DEPLOY_TOOLS := .venv-deploy

# Name a Python that has TensorFlow already, and none is installed here.
ifndef TENSORFLOW_PYTHON
TENSORFLOW_PYTHON := $(CURDIR)/$(TENSORFLOW_ENV)/bin/python
TENSORFLOW := $(TENSORFLOW_ENV)/installed
endif

# The installs are editable, so without this each worker would compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE

# Without micromamba, the tests that need docker-compose, kubectl or actionlint are skipped.
ifneq ($(shell command -v micromamba),)
CLIENTS := $(DEPLOY_TOOLS)/clients/installed
endif

PACKAGE := pyproject.toml setup.py $(wildcard loader/shardline_loader/native/*.[ch])

.PHONY: demo test test-install test-service test-frameworks lint bench
# The environments share one compiled core, which is built in place.
.NOTPARALLEL:
.DELETE_ON_ERROR:

demo: $(ENV)/installed
	$(ENV)/bin/shardline demo $(ARGS)

test: $(ENV)/installed-dev
	$(ENV)/bin/pytest $(ARGS)

test-install: $(ENV)/installed-dev
	$(ENV)/bin/pytest tests/install $(ARGS)

test-service: $(DEPLOY_TOOLS)/wheels/downloaded $(CLIENTS) $(ENV)/installed-dev
	tests/frameworks/offline.sh $(ENV)/bin/pytest tests/service $(ARGS)

test-frameworks: $(FRAMEWORKS_ENV)/installed $(TENSORFLOW)
	TENSORFLOW_PYTHON="$(TENSORFLOW_PYTHON)" tests/frameworks/offline.sh \
		$(FRAMEWORKS_ENV)/bin/pytest tests/frameworks $(ARGS)

lint: $(ENV)/installed-dev
	$(ENV)/bin/ruff check .
	$(ENV)/bin/ruff format --check .
	$(ENV)/bin/mypy
	$(ENV)/bin/mypy examples benchmarks

bench: $(ENV)/installed-bench
	$(ENV)/bin/python -m benchmarks $(ARGS)

$(ENV)/installed: $(PACKAGE) | $(ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --editable .
	@touch $@

$(ENV)/installed-dev: $(PACKAGE) | $(ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --editable ".[dev]"
	@touch $@ $(@D)/installed

$(ENV)/installed-bench: $(PACKAGE) | $(ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --editable ".[bench]"
	@touch $@ $(@D)/installed

$(FRAMEWORKS_ENV)/installed: $(PACKAGE) | $(FRAMEWORKS_ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --editable ".[test-frameworks]"
	@touch $@

$(TENSORFLOW_ENV)/installed: | $(TENSORFLOW_ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet tensorflow-cpu
	@touch $@

$(DEPLOY_TOOLS)/wheels/downloaded: pyproject.toml | $(ENV)/pyvenv.cfg
	$(ENV)/bin/pip download --quiet --dest $(@D) ".[image,remote]" setuptools
	@touch $@

$(DEPLOY_TOOLS)/clients/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge \
		actionlint docker-compose kubernetes-client
	@touch $@

$(ENV)/pyvenv.cfg $(FRAMEWORKS_ENV)/pyvenv.cfg $(TENSORFLOW_ENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)
