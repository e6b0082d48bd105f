# docs/testing.md describes these targets and their variables.

WEIRLINE_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weirline
export WEIRLINE_CACHE
export PATH := $(WEIRLINE_CACHE)/programs/bin:$(PATH)
VENV := $(WEIRLINE_CACHE)/venv/bin
# Without its bytecode, each of the tests' many Python processes would take seconds longer to import Beam.
unexport PYTHONDONTWRITEBYTECODE
BEAM_DIR = $$("$(VENV)/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/apache_beam

PROFILE ?= $(if $(filter images bench,$(MAKECMDGOALS)),release,dev)
BUILT := $(abspath $(or $(CARGO_TARGET_DIR),target))/$(PROFILE:dev=debug)
WEIRLINE_BIN_DIR ?= $(BUILT)
export WEIRLINE_BIN_DIR

CRD := crds/pipelinejobs.weirline.dev.yaml
SCRIPTS := .ci/run $(filter-out %.py %/__pycache__,$(wildcard tools/*)) tests/java/run

.PHONY: build images crds demo lint test test-rust test-local test-sdk test-cluster faults conformance bench
.NOTPARALLEL:

# Always the whole workspace: a part of it would get other features, and so compile its dependencies again.
# Binaries in a folder that the caller names are used as they are.
build:
ifeq ($(WEIRLINE_BIN_DIR),$(BUILT))
	cargo build --workspace --locked --profile $(PROFILE)
ifeq ($(shell uname -s),Linux)
	cargo rustc --package weirline-agent --locked --profile $(PROFILE) -- -C target-feature=+crt-static
endif
endif

images: build
	tools/images.py product "$$WEIRLINE_BIN_DIR" dist $(REGISTRY:%=--registry %) $(TAG:%=--tag %)

crds: build
	"$$WEIRLINE_BIN_DIR/weirline-operator" crd >$(CRD).new && mv $(CRD).new $(CRD)

demo:
	@tools/lab-cluster check
	@$(MAKE) --no-print-directory build
	@tools/lab-cluster with tools/demo "$$WEIRLINE_BIN_DIR"

lint: build
	@tools/fetch python programs
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- --deny warnings
	"$$WEIRLINE_BIN_DIR/weirline-operator" crd | diff -u $(CRD) - || { echo 'The CRD is stale: run `make crds`.'; false; }
	env helm lint --strict charts/weirline
	"$(VENV)/ruff" format --check
	"$(VENV)/ruff" check
	"$(VENV)/mypy"
	for program in examples/*/main.py; do "$(VENV)/mypy" "$$program" || exit; done
	env shellcheck $(SCRIPTS)

test: test-rust test-local test-sdk test-cluster

test-rust:
	@tools/fetch python
	WEIRLINE_BEAM_DIR="$(BEAM_DIR)" cargo test --workspace --locked

# Whole files go to each process, so that few of them start a Kafka broker.
test-local: build
	@tools/fetch python programs kafka
	"$(VENV)/pytest" --ignore tests/cluster --ignore tests/sdk --numprocesses 3 --dist loadfile $(ARGS)

# These tests mostly wait, for timers, checkpoints and deadlines, so more of them run at once than there are cores.
test-sdk: build
	@tools/fetch python
	"$(VENV)/pytest" tests/sdk --numprocesses 6 --maxschedchunk 1 $(ARGS)

test-cluster: build
	@tools/fetch python programs kafka sdks
	@if [ -n "$$WEIRLINE_TEST_KUBECONFIG" ] || tools/lab-cluster check; then \
	  tools/with-cluster "$(VENV)/pytest" tests/cluster $(ARGS); \
	else \
	  echo "NOT RUN: the cluster tests, for the reason above. docs/testing.md says how to use another cluster."; \
	  [ -z "$$CI" ]; \
	fi

faults: build
	@tools/fetch python programs kafka
	"$(VENV)/pytest" tests/faults --capture=no --show-capture=no --tb=short $(or $(ARGS),--faults 100)

conformance: build
	@tools/fetch python
	"$(VENV)/python" tools/beam_suite.py --weirline "$$WEIRLINE_BIN_DIR/weirline" $(or $(ARGS),large --workers 1 --at-least 560)

bench: build
	@tools/fetch python flink kafka
	PYTHONPATH=tests:tools "$(VENV)/python" tests/bench/run.py $(ARGS)
