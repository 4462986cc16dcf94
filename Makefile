PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled when first used, which is sooner done than compiling all that pip installs.
unexport PYTHONDONTWRITEBYTECODE
# Most tests wait on simulated GPU time rather than compute.
# tests/conftest.py puts the files in order.
WORKERS ?= 5
PYTEST := $(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder
STRESS := PYTHONPATH=tests/support:tests $(BIN)/python -m stress
comma := ,
C_FILES = $(shell find agent native tests -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')
PROTOS := agent/gpuwarden/kubernetes/protos
PROTOC = $(BIN)/python -m grpc_tools.protoc -I $(PROTOS) $(sort $(wildcard $(PROTOS)/*.proto))

.PHONY: all native demo fetch bytecode test test-quick native-sanitized test-sanitized \
  soak scale many-rules many-nodes many-claims waiting-pods failed-pods fairness usage upgrade rollback \
  lint format docs protos wheel clean

all: native

# The checkout runs in place: a .pth file finds the Python source, and CMake puts the C beside it.
# An extra that names gpuwarden itself is left out, or pip would look for it on PyPI.
.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -c 'import tomllib; t = tomllib.load(open("pyproject.toml", "rb")); p = t["project"]; \
	  extras = [r for extra in p["optional-dependencies"].values() for r in extra if not r.startswith("gpuwarden[")]; \
	  print(*p["dependencies"], *extras, *t["build-system"]["requires"], "cmake", sep="\n")' \
	  > .venv/requirements.txt
	$(BIN)/pip install --quiet --no-compile -r .venv/requirements.txt
	echo '$(CURDIR)/agent' > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/gpuwarden.pth"
	printf '#!/bin/sh\nexec "%s" -m gpuwarden "$$@"\n' '$(CURDIR)/$(BIN)/python' > $(BIN)/gpuwarden
	chmod +x $(BIN)/gpuwarden
	touch $@

# $(1): build folder, $(2): install prefix, $(3): more CMake flags
define build_native
	@$(BIN)/cmake -S native -B $(1) -DCMAKE_BUILD_TYPE=Release $(3) --log-level=WARNING > /dev/null
	@$(BIN)/cmake --build $(1) --parallel $$(nproc) > /dev/null
	@$(BIN)/cmake --install $(1) --prefix $(2) > /dev/null
endef

native: .venv/ready
	$(call build_native,build/portable,agent,-DGPUWARDEN_PORTABLE=ON -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python)

demo: native
	$(BIN)/gpuwarden demo

# The programs that the tests run, side by side.
fetch:
	tests/support/fetch_servers.sh & tests/support/fetch_runtimes.sh & tests/support/fetch_cluster.sh & \
	  PYTHON=$(PYTHON) tests/support/fetch_logins.sh & wait

# Compiled once, and not by each worker, agent and tenant. Collecting does it for the test files.
bytecode: native
	@$(BIN)/python -m compileall -q agent tests/support
	@$(BIN)/pytest --collect-only > /dev/null || true

test: native fetch bytecode
	$(PYTEST) $(ARGS)

test-quick: native
	$(BIN)/pytest -q tests/unit tests/model

# This build is also the check for warnings.
native-sanitized: .venv/ready
	$(call build_native,build/asan,build/asan/out,-DGPUWARDEN_WERROR=ON -DGPUWARDEN_SANITIZE='address$(comma)undefined')

# The runtimes are preloaded because Python, which is not instrumented, loads our libraries.
# A deep trace of each of its allocations would slow it by a third.
test-sanitized: native-sanitized bytecode
	GPUWARDEN_NATIVE=$(CURDIR)/build/asan/out/gpuwarden/_native \
	  ASAN_OPTIONS=detect_leaks=0:malloc_context_size=2 \
	  LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) $(PYTEST) -m sanitized \
	  $$(grep -rl --include="test_*.py" mark.sanitized tests)

soak: native
	tests/support/fetch_servers.sh
	$(STRESS).soak $(ARGS)

scale: native
	$(STRESS).scale $(ARGS)

many-rules: native
	$(STRESS).many_rules

many-nodes: native
	$(STRESS).many_nodes

many-claims: native
	$(STRESS).many_claims

waiting-pods: native
	$(STRESS).waiting_pods

fairness: native
	$(STRESS).fairness $(ARGS)

usage: native
	$(STRESS).usage $(ARGS)

upgrade: native fetch
	$(STRESS).upgrade $(ARGS)

rollback: native
	$(STRESS).rollback

failed-pods: native
	tests/support/fetch_runtimes.sh
	tests/support/fetch_cluster.sh
	$(STRESS).failed_pods $(ARGS)

lint: native-sanitized
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PROTOC) --descriptor_set_out=/dev/stdout | cmp - $(PROTOS)/kubelet.binpb
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: .venv/ready
	$(BIN)/ruff check --fix --quiet --exit-zero .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(C_FILES)

docs: .venv/ready
	$(BIN)/python -m gpuwarden.telemetry.reference > docs/reference/metrics.md
	$(BIN)/python docs/reference_lists.py
	$(BIN)/python grafana/generator/generate.py

protos: .venv/ready
	$(PROTOC) --descriptor_set_out=$(PROTOS)/kubelet.binpb

wheel: .venv/ready
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

clean:
	rm -rf .venv build dist agent/gpuwarden/_native
