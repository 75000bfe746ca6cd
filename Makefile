# Each target sets up what it needs: system packages, a Python environment and the build.
#
#   PYTHON              the interpreter, 3.11 or later; packages that it already has are reused
#   VENV                the environment to install into; made if it does not exist
#   CUDA_ARCHITECTURES  80, 90a or 80,90a; by default this machine's card, or else 90a,
#                       and for a wheel or a release check both
#   WERROR              ON makes compiler warnings errors
#   STEPS, WHEEL        for release-check: only these steps; this wheel instead of a new one

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/dev
TESTS ?= OFF
WERROR ?= OFF
# For .ci/run on a machine with no GPU.
UNOPTIMIZED_KERNELS ?= OFF
CARDS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^[0-9.]+$$')
comma := ,
RELEASE_ARCHITECTURES := $(or $(CUDA_ARCHITECTURES),80$(comma)90a)
CUDA_ARCHITECTURES ?= $(if $(filter-out 9.0,$(CARDS)),80$(if $(filter 9.0,$(CARDS)),$(comma)90a),90a)

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
export CCACHE_BASEDIR ?= $(CURDIR)
PIP := $(BIN)/python -m pip --disable-pip-version-check
# Apart from the environment, because the build needs an older jaxlib than users run.
BUILD_REQUIREMENTS := $(abspath $(VENV))/build-requirements
PIP_BUILD := PYTHONPATH=$(BUILD_REQUIREMENTS) $(PIP)
NATIVE_SOURCES = $(shell find include src bindings tests/cpp examples tools -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo test lint format sanitize sanitize-cpu wheel sdist release-check install environment \
  test-build test-environment clean
.NOTPARALLEL:

demo: install
	$(PIP) install --quiet -r requirements/demo.txt
	$(if $(CARDS),$(BIN)/python -c 'import cupy' 2>/dev/null || $(PIP) install --quiet -r requirements/demo-gpu.txt)
	scripts/run-demo

# One thread for each test process, or their thread pools would fight. Tests of threading set their own.
test: test-build
	$(PIP) install --quiet -r requirements/test.txt $(if $(CARDS),-r requirements/test-gpu.txt)
	ctest --test-dir $(BUILD) --output-on-failure
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 8 $(PYTEST_ARGS)

# clang-tidy cannot read CUDA 13. Those files get nvcc's warnings instead, as errors with WERROR=ON.
lint: test-build
	scripts/install-system-packages clang-format
	$(PIP) install --quiet -r requirements/lint.txt
	clang-format --dry-run --Werror $(NATIVE_SOURCES)
	ruff format --check
	ruff check
	mypy
	scripts/run-clang-tidy $(BUILD) $(filter %.cpp,$(NATIVE_SOURCES))

format:
	clang-format -i $(NATIVE_SOURCES)
	ruff format

# Needs a GPU. racecheck leaves out cuBLASLt's plans: see docs/building.md.
sanitize: test-build
	for kernels in auto portable; do for tool in memcheck racecheck synccheck; do \
	  env $$([ $$tool != racecheck ] || echo WARPFUSE_TEST_OWN_KERNELS=1) WARPFUSE_REQUIRE_GPU=1 \
	    WARPFUSE_KERNELS=$$kernels scripts/run-sharded compute-sanitizer --tool $$tool --error-exitcode 1 \
	    $(BUILD)/tests/cpp/warpfuse_tests --gtest_filter='*/cuda' --gtest_brief=1 || exit; \
	done; done

# Two threads even on one core, so that the threaded paths run; waiting ones leave it to other shards.
sanitize-cpu: export OMP_NUM_THREADS := 2
sanitize-cpu: export OMP_WAIT_POLICY := passive
sanitize-cpu: export ASAN_OPTIONS := detect_leaks=1:detect_stack_use_after_return=1
sanitize-cpu: export UBSAN_OPTIONS := print_stacktrace=1
sanitize-cpu: test-environment
	cmake -S . -B build/sanitize -G Ninja -DWARPFUSE_SANITIZE=ON -DWARPFUSE_TESTS=ON -DWARPFUSE_CUDA=OFF
	cmake --build build/sanitize
	scripts/run-sharded build/sanitize/tests/cpp/warpfuse_tests --gtest_filter='-*/cuda' --gtest_brief=1
	ctest --test-dir build/sanitize --output-on-failure --exclude-regex '^cpp$$|cuda'

wheel: environment
	$(PIP) install --quiet auditwheel patchelf
	rm -rf build/unrepaired
	$(PIP) wheel --verbose --no-deps --wheel-dir build/unrepaired . -C build-dir=build/wheel \
	  -C cmake.define.WARPFUSE_CUDA_ARCHITECTURES=$(RELEASE_ARCHITECTURES) \
	  -C cmake.define.WARPFUSE_WERROR=$(WERROR) -C cmake.define.WARPFUSE_BUNDLE_OPENMP=ON
	auditwheel repair --exclude libgomp.so.1 --wheel-dir dist build/unrepaired/*.whl

sdist: environment
	$(PIP) install --quiet build
	$(BIN)/python -m build --sdist --outdir dist

release-check: environment
	scripts/install-system-packages git
	$(PYTHON) tests/package/release_check.py $(STEPS) $(if $(WHEEL),--wheel $(WHEEL)) \
	  --architectures $(RELEASE_ARCHITECTURES) --werror $(WERROR)

install: environment
	$(PIP_BUILD) install --verbose --no-build-isolation --no-deps . -C build-dir=$(BUILD) \
	  -C cmake.define.WARPFUSE_CUDA_ARCHITECTURES=$(CUDA_ARCHITECTURES) \
	  -C cmake.define.WARPFUSE_TESTS=$(TESTS) -C cmake.define.WARPFUSE_WERROR=$(WERROR) \
	  -C cmake.define.WARPFUSE_UNOPTIMIZED_KERNELS=$(UNOPTIMIZED_KERNELS)

test-build: test-environment
	$(MAKE) install TESTS=ON

test-environment: environment
	scripts/install-system-packages libgtest-dev

environment:
	scripts/install-system-packages g++ libhwy-dev libopenblas-pthread-dev ccache
	scripts/make-environment $(PYTHON) $(VENV) $(BUILD_REQUIREMENTS)

clean:
	rm -rf build dist warpfuse-bench
