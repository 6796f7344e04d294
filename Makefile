# Every target installs what it needs into a virtual environment in this folder.
# It takes Python 3.11 or later and a C compiler. ARGS goes to the target's program.

PYTHON ?= python3
ARGS ?=

ENV := .venv
FRAMEWORKS_ENV := .venv-frameworks
TENSORFLOW_ENV := .venv-tensorflow
TORCHVISION_ENV := .venv-torchvision
FUZZ_ENV := .venv-fuzz
# What tests/service needs from the network, which it runs without.
DEPLOY_TOOLS := .venv-deploy

# Name a Python that has TensorFlow and Shardline already, and none is installed here.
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

# Without buildah and debootstrap, which needs root, the test that builds the real image is skipped.
ifeq ($(shell command -v buildah >/dev/null && command -v debootstrap >/dev/null && id -u),0)
BASE_IMAGE := $(DEPLOY_TOOLS)/base.tar
endif

PACKAGE := pyproject.toml setup.py $(shell find loader/shardline_loader/native -name '*.[ch]')

# Python's own flags make signed overflow wrap, which would hide it from UBSan.
SANITIZERS := -g -fno-omit-frame-pointer -fno-wrapv \
	-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
# Builds a copy of the packages in build/$@/lib, and leaves the core that is built in place alone.
BUILD_APART = setup.py --quiet build --build-base build/$@ --build-lib build/$@/lib
PARALLEL_TESTS := $(ENV)/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
CORE_TESTS := tests/native tests/data tests/ops $(patsubst %,tests/%.py,sources/test_framing \
	features/test_values_and_raw features/test_steps features/test_tensors loader/test_state \
	image_decoding/test_jpeg_damage)

.PHONY: demo test test-slow test-install test-service test-frameworks test-torchvision test-sanitizers fuzz lint docs bench soak
# The environments share one compiled core, which is built in place.
.NOTPARALLEL:
.DELETE_ON_ERROR:

demo: $(ENV)/installed
	$(ENV)/bin/shardline demo $(ARGS)

test: $(ENV)/installed-dev
	$(PARALLEL_TESTS) -m "not slow" $(ARGS)

test-slow: $(ENV)/installed-dev
	$(PARALLEL_TESTS) -m slow $(ARGS)

test-install: $(ENV)/installed-dev
	$(ENV)/bin/pytest tests/install $(ARGS)

test-service: $(DEPLOY_TOOLS)/wheels/downloaded $(CLIENTS) $(BASE_IMAGE) $(ENV)/installed-dev
	tests/frameworks/offline.sh $(ENV)/bin/pytest tests/service $(ARGS)

test-frameworks: $(FRAMEWORKS_ENV)/installed $(TENSORFLOW)
	TENSORFLOW_PYTHON="$(TENSORFLOW_PYTHON)" tests/frameworks/offline.sh \
		$(FRAMEWORKS_ENV)/bin/pytest tests/frameworks $(ARGS)

test-torchvision: $(TORCHVISION_ENV)/installed
	tests/frameworks/offline.sh $(TORCHVISION_ENV)/bin/pytest tests/frameworks/test_torchvision.py $(ARGS)

# It needs GCC. A sanitizer's report goes to file descriptor 2, which pytest so must not capture.
test-sanitizers: $(ENV)/installed-dev
	CC=gcc CFLAGS="$(SANITIZERS)" $(ENV)/bin/python $(BUILD_APART)
	PYTHONPATH=$(CURDIR)/build/$@/lib PYTHONMALLOC=malloc \
		LD_PRELOAD=$$(gcc -print-file-name=libasan.so) \
		ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0 \
		$(ENV)/bin/pytest --capture=sys tests/native/sanitized_core.py $(CORE_TESTS) $(ARGS)

# It needs Clang, with its sanitizers' libraries.
fuzz: $(FUZZ_ENV)/installed
	CC=clang CFLAGS="$(SANITIZERS) -fsanitize=fuzzer-no-link" $(FUZZ_ENV)/bin/python $(BUILD_APART)
	PYTHONPATH=build/$@/lib:tests $(FUZZ_ENV)/bin/python -m fuzz $(ARGS)

lint: $(ENV)/installed-dev
	$(ENV)/bin/ruff check .
	$(ENV)/bin/ruff format --check .
	$(ENV)/bin/mypy
	$(ENV)/bin/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(ENV)/bin/mypy examples benchmarks

# Pages keep their paths from this folder, so the same links work on the site and in the repository.
docs: $(ENV)/installed-docs
	$(ENV)/bin/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs/site \
		--doctree-dir build/doctrees $(ARGS) . build/docs

bench: $(ENV)/installed-bench
	$(ENV)/bin/python -m benchmarks $(ARGS)

soak: $(ENV)/installed-dev
	$(ENV)/bin/python -m benchmarks.soak $(ARGS)

$(ENV)/installed: $(PACKAGE) | $(ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --editable .
	@touch $@

$(ENV)/installed-dev: $(PACKAGE) | $(ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --editable ".[dev]"
	@touch $@ $(@D)/installed

$(ENV)/installed-docs: $(PACKAGE) | $(ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --editable ".[docs]"
	@touch $@ $(@D)/installed

$(ENV)/installed-bench: $(PACKAGE) | $(ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --editable ".[bench]"
	@touch $@ $(@D)/installed

$(FRAMEWORKS_ENV)/installed: $(PACKAGE) | $(FRAMEWORKS_ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --editable ".[test-frameworks]"
	@touch $@

$(TORCHVISION_ENV)/installed: $(PACKAGE) | $(TORCHVISION_ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --editable ".[test-torchvision]"
	@touch $@

$(FUZZ_ENV)/installed: pyproject.toml | $(FUZZ_ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet --editable ".[fuzz]"
	@touch $@

$(TENSORFLOW_ENV)/installed: $(PACKAGE) | $(TENSORFLOW_ENV)/pyvenv.cfg
	$(@D)/bin/pip install --quiet tensorflow-cpu tensorflow-datasets pillow pydub \
		'audioop-lts; python_version >= "3.13"' --editable .
	@touch $@

$(DEPLOY_TOOLS)/wheels/downloaded: pyproject.toml Dockerfile | $(ENV)/pyvenv.cfg
	$(ENV)/bin/pip download --quiet --dest $(@D) ".[array-record,audio,image,parquet,remote,snappy]" setuptools \
		$(shell sed -n 's/^ARG DRIVERS="\(.*\)"/\1/p' Dockerfile)
	@touch $@

$(DEPLOY_TOOLS)/base.tar: tests/service/debian_base.sh
	$< $@

$(DEPLOY_TOOLS)/clients/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge \
		actionlint docker-compose kubernetes-client
	@touch $@

$(ENV)/pyvenv.cfg $(FRAMEWORKS_ENV)/pyvenv.cfg $(TENSORFLOW_ENV)/pyvenv.cfg $(FUZZ_ENV)/pyvenv.cfg \
		$(TORCHVISION_ENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)
