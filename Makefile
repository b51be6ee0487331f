PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
BUILD := build/dev
CXX_FILES = $(shell find src comparators python tests examples -name '*.cpp' -o -name '*.h')
INSTALL := .venv/bin/python -m pip install --quiet

.PHONY: setup demo test lint format clean

## Install what is missing, and build layerdiff into .venv.
setup: .venv/tools
	PATH="$(BIN):$$PATH" $(INSTALL) --no-build-isolation -Cbuild-dir=$(BUILD) \
		-Ccmake.define.LAYERDIFF_TESTS=ON -Cbuild.targets=_core .

demo: setup
	.venv/bin/python examples/fp16_overflow.py

test: setup lint
	.venv/bin/cmake --build $(BUILD) --target core_tests
	$(BUILD)/core_tests --gtest_brief=1
	.venv/bin/python -m pytest -q

lint: setup .venv/test-tools
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	@# reports/ is installed inside the package, so it is checked there.
	rm -rf build/typed && mkdir build/typed && cp -r python/layerdiff build/typed/ && cp -r reports build/typed/layerdiff/
	.venv/bin/mypy build/typed/layerdiff examples benchmarks
	@.venv/bin/clang-format --dry-run --Werror $(CXX_FILES)
	@printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -P "$$(getconf _NPROCESSORS_ONLN)" -n 4 .venv/bin/clang-tidy --quiet -p $(BUILD)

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

.venv/test-tools: .venv/tools
	$(INSTALL) --group test
	$(INSTALL) --group runtimes
	touch $@
