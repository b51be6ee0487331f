PYTHON ?= python3
export ORT_DISABLE_TELEMETRY := 1
# Otherwise each process of the tests would compile the runtimes' modules again.
unexport PYTHONDONTWRITEBYTECODE
BIN := $(CURDIR)/.venv/bin
BUILD := build/dev
CORES := $(shell getconf _NPROCESSORS_ONLN)
CXX_FILES = $(shell find src comparators python tests examples -name '*.cpp' -o -name '*.h')
INSTALL := .venv/bin/python -m pip install --quiet
# Each core has a worker, so further threads would only spin.
PYTEST := OMP_NUM_THREADS=1 .venv/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: setup demo quick test built-and-linted core-test lint-python lint docs format clean

## Install what is missing, and build layerdiff into .venv.
setup: .venv/tools
	PATH="$(BIN):$$PATH" $(INSTALL) --no-build-isolation -Cbuild-dir=$(BUILD) \
		-Ccmake.define.LAYERDIFF_TESTS=ON -Cbuild.targets=_core .

demo: setup
	.venv/bin/python examples/fp16_overflow.py

## A first answer after a small change. It leaves out the sanitisers, the slow linters and the slow tests.
quick: setup lint-python
	.venv/bin/ninja --quiet -j $(CORES) -C $(BUILD) core_tests
	$(BUILD)/core_tests --gtest_brief=1
	$(PYTEST) -m 'not slow'

## The sanitised core builds while pip downloads.
test: .venv/tools
	$(MAKE) -j 2 core-test built-and-linted
	sh scripts/vulkan_driver.sh
	$(PYTEST)

built-and-linted: .venv/test-tools
	$(MAKE) -j 1 lint docs

## The core's tests, under AddressSanitizer and UBSan.
core-test: .venv/tools
	PATH="$(BIN):$$PATH" cmake -S . -B build/sanitize -G Ninja --log-level=WARNING \
		-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O0 -g1" -DLAYERDIFF_SANITIZE=ON
	.venv/bin/ninja --quiet -j $(CORES) -C build/sanitize core_tests
	ASAN_OPTIONS=allocator_may_return_null=1 build/sanitize/core_tests --gtest_brief=1

## reports/ is installed inside the package, so it is checked there. The empty module stands for the extension.
lint-python: .venv/test-tools
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed && cp -r python/layerdiff build/typed/ && cp -r reports build/typed/layerdiff/
	touch build/typed/layerdiff/_core.py
	PYTHONPATH=build/typed .venv/bin/lint-imports --no-cache

## clang-tidy cannot read GCC's precompiled headers. Without them, it also finds a missing include.
lint: setup lint-python
	.venv/bin/mypy build/typed/layerdiff examples benchmarks
	@.venv/bin/clang-format --dry-run --Werror $(CXX_FILES)
	@mkdir -p build/tidy && sed 's/ -include [^ ]*cmake_pch.hxx//' $(BUILD)/compile_commands.json > build/tidy/compile_commands.json
	@printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -P $(CORES) -n 4 .venv/bin/clang-tidy --quiet -p build/tidy

## The manual as a site, in build/site. A broken link is an error.
docs: .venv/test-tools
	PATH="$(BIN):$$PATH" mkdocs build --strict

format: .venv/test-tools
	.venv/bin/ruff format .
	@.venv/bin/clang-format -i $(CXX_FILES)

clean:
	rm -rf build .venv

.venv/tools: pyproject.toml scripts/system_packages.sh
	PYTHON="$(PYTHON)" sh scripts/system_packages.sh
	$(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1'
	$(INSTALL) --group build
	touch $@

## The tests import only a small part of the runtimes, so their modules are compiled when they are.
.venv/test-tools: .venv/tools
	PYTHON="$(PYTHON)" sh scripts/system_packages.sh --browser
	$(INSTALL) --group test --group docs
	$(INSTALL) --no-compile --group runtimes
	touch $@
