# Each target installs the tools that it lacks into .tools/.

CARGO ?= cargo
TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
TOOLS := scripts/install-tools
SHELL_SCRIPTS := .ci/run scripts/install-tools scripts/protoc

.PHONY: build run test lint bench

# Builds target/release/sapwood.
build:
	@$(TOOLS) protoc
	$(CARGO) build --release --locked --package sapwood

# Starts every role in one process. Pass flags as ARGS='--upstream URL'.
run: build
	@$(TARGET_DIR)/release/sapwood up $(ARGS)

# Building all targets first gives the binary the tests' features, so nothing is compiled twice.
test:
	@$(TOOLS) protoc anvil etcd minio kafka
	$(CARGO) build --locked --workspace --all-targets
	SAPWOOD_BIN=$(TARGET_DIR)/debug/sapwood $(CARGO) test --locked --workspace --no-fail-fast

lint:
	@$(TOOLS) protoc rustfmt clippy buf shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings
	.tools/bin/shellcheck $(SHELL_SCRIPTS)
	.tools/bin/buf lint
	@if tag=$$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null); then \
		set -x; .tools/bin/buf breaking --against ".git#tag=$$tag"; \
	fi

# Measures the release build beside nginx.
bench: build
	@$(TOOLS) anvil nginx wrk
	SAPWOOD_BIN=$(TARGET_DIR)/release/sapwood $(CARGO) bench --locked --package sapwood-tests --bench gateway -- $(ARGS)
