# Every target sets up what it needs, in .venv and build. The frameworks' environments go to $BALE_PEERS.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export PIP_DISABLE_PIP_VERSION_CHECK := 1
# Python compiles the modules that are imported, once. Many tests start a new interpreter.
export PIP_COMPILE := false
unexport PYTHONDONTWRITEBYTECODE

CORE := $(shell find src/core -type f)
NATIVE := $(filter-out src/core/python/%,$(filter %.cpp,$(CORE)))
# The parts that tests/core covers, which include all that depends on the processor.
CORE_TESTS := $(wildcard tests/core/*.cpp src/core/base/*.cpp src/core/image/*.cpp) src/core/message/packing.cpp
PARSERS := $(filter-out src/core/io/%,$(NATIVE))
# clang-tidy checks every file except these, which predate it and have findings. .clang-tidy lists such headers.
UNTIDIED := src/core/pickle/graph.cpp $(addprefix src/core/python/,arrays.cpp bale_frames.cpp example_encoder.cpp \
	message_decoder.cpp message_encoder.cpp tfrecord_frames.cpp unpickler.cpp wire.cpp)
TIDIED := $(filter-out $(UNTIDIED),$(filter %.cpp,$(CORE)))
PEERS := $(patsubst interop/%/requirements.txt,%,$(wildcard interop/*/requirements.txt))
CORE_FLAGS := -std=c++20 -O2 -g -Wall -Wextra -Isrc/core
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
PYTEST_FLAGS ?= -n auto
FUZZ_SECONDS ?= 180
PYTHONS ?= $(PYTHON)

.PHONY: demo test lint docs test-large test-oldest test-core test-sanitized test-arm test-cross test-without-linux \
	test-install wheel fuzz interop bench clean

demo: .venv/.installed
	$(BIN)/python examples/demo.py

test: lint test-core
	scripts/offline $(BIN)/pytest -q $(PYTEST_FLAGS)

lint: .venv/.installed .venv/.test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CORE) tests/core/* fuzz/*.cpp
	printf '%s\n' $(TIDIED) | xargs -P $(shell nproc) -n 1 $(BIN)/clang-tidy --quiet -p build/editable
	$(BIN)/clang-tidy --quiet tests/core/*.cpp fuzz/*.cpp -- $(CORE_FLAGS)

docs: .venv/.docs-tools
	NO_MKDOCS_2_WARNING=1 scripts/offline $(BIN)/mkdocs build --strict

# These write files of several gigabytes.
test-large: .venv/.installed .venv/.test-tools
	$(BIN)/pytest -q -m large

test-oldest: build/wheel/.built
	scripts/test-oldest $(PYTEST_FLAGS)

test-core: build/core-tests
	build/core-tests

test-sanitized: .venv/.installed .venv/.test-tools
	mkdir -p build
	$(CXX) $(CORE_FLAGS) $(SANITIZERS) $(CORE_TESTS) -o build/core-tests-sanitized
	build/core-tests-sanitized
	scripts/test-sanitized-bindings $(SANITIZERS)

# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
test-arm:
	mkdir -p build
	aarch64-linux-gnu-g++ $(CORE_FLAGS) -static $(CORE_TESTS) -o build/core-tests-arm
	qemu-aarch64 build/core-tests-arm

# Compiles the core for macOS and musl.
test-cross: .venv/.cross-tools
	$(BIN)/python scripts/cross-compile

# The tests, without the calls and folders that macOS lacks.
test-without-linux: .venv/.installed .venv/.test-tools
	PYTHONPATH=$(CURDIR)/tests/without_linux scripts/offline $(BIN)/pytest -q $(PYTEST_FLAGS)

test-install: .venv/.build-tools
	scripts/check-install $(PYTHONS)

wheel: build/wheel/.built
	$(BIN)/pip install -q auditwheel patchelf
	rm -rf dist
	$(BIN)/auditwheel repair -w dist build/wheel/*.whl
	scripts/check-wheel dist/*.whl

# Needs clang and its runtime. Finds go to build/fuzz.
fuzz: build/fuzz/parsers .venv/.installed .venv/.test-tools
	$(BIN)/python fuzz/readers.py --seeds build/fuzz
	for parser in example message tensor frames pickle litdata json csv riegeli tar docarray footer jpeg; do \
		FUZZ_PARSER=$$parser build/fuzz/parsers -max_total_time=$(FUZZ_SECONDS) -timeout=5 -print_funcs=0 -verbosity=0 \
			-artifact_prefix=build/fuzz/ build/fuzz/$$parser || exit 1; \
	done
	$(BIN)/python fuzz/readers.py $(FUZZ_SECONDS)

build/fuzz/parsers: fuzz/parsers.cpp $(CORE)
	mkdir -p build/fuzz
	clang++ $(CORE_FLAGS) $(SANITIZERS) -fsanitize=fuzzer $< $(PARSERS) -o $@

interop: $(PEERS:%=interop-%)

interop-%: build/wheel/.built
	scripts/peer $* -m pytest -q interop/$*

# BENCH_FLAGS=--set-floors runs the benchmarks three times, and sets the floors from the medians.
bench: build/wheel/.built .venv/.installed .venv/.test-tools
	rm -rf build/bench
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)

clean:
	rm -rf .venv build dist

.venv/.build-tools: requirements/build.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r $<
	touch $@

.venv/.cross-tools: requirements/cross.txt .venv/.build-tools
	$(BIN)/pip install -q -r $<
	touch $@

.venv/.test-tools: requirements/test.txt .venv/.dependencies
	$(BIN)/pip install -q -r $<
	touch $@

.venv/.docs-tools: requirements/docs.txt .venv/.build-tools
	$(BIN)/pip install -q -r $<
	touch $@

# Apart from bale, because one that has no wheel for this Python needs a build environment of its own.
.venv/.dependencies: pyproject.toml .venv/.build-tools
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("$<", "rb"))["project"]["dependencies"], sep="\n")' >$@.txt
	$(BIN)/pip install -q -r $@.txt
	touch $@

.venv/.installed: CMakeLists.txt $(CORE) .venv/.dependencies
	$(BIN)/pip install -q --no-deps --no-build-isolation -Cbuild-dir=build/editable -Cinstall.strip=false -e .
	touch $@

build/wheel/.built: pyproject.toml CMakeLists.txt $(CORE) $(shell find src/bale -name '*.py' -o -name 'page.*s') .venv/.dependencies
	rm -rf build/wheel
	$(BIN)/pip wheel -q --no-deps --no-build-isolation -Cbuild-dir=build/editable -w build/wheel .
	touch $@

build/core-tests: $(wildcard tests/core/*) $(filter-out src/core/python/%,$(CORE))
	mkdir -p build
	$(CXX) $(CORE_FLAGS) $(CORE_TESTS) -o $@
