# Each target installs the tools that it lacks into .tools/.

CARGO ?= cargo
TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
TOOLS := scripts/install-tools
SHELL_SCRIPTS := .ci/run deploy/entrypoint deploy/make-secrets \
	scripts/check-install scripts/install-tools scripts/plant-bugs scripts/protoc
# How long `make soak` lasts, and how long `make fuzz` runs each target.
SOAK_SECONDS ?= 1800
FUZZ_SECONDS ?= 60

.PHONY: build run test clients conformance lint bench soak planted-bugs fuzz install-check

# Builds target/release/sapwood.
build:
	@$(TOOLS) protoc
	$(CARGO) build --release --locked --package sapwood

# Starts every role in one process. Pass flags as ARGS='--upstream URL'.
run: build
	@$(TARGET_DIR)/release/sapwood up $(ARGS)

# Building all targets first gives the binary the tests' features, so nothing is compiled twice.
test: clients
	@$(TOOLS) protoc anvil etcd minio kafka cast grpcurl chromium duckdb
	$(CARGO) build --locked --workspace --all-targets
	SAPWOOD_BIN=$(TARGET_DIR)/debug/sapwood $(CARGO) test --locked --workspace --no-fail-fast

# The libraries that tests/clients uses, and the TypeScript client that buf generates.
clients:
	@$(TOOLS) buf tsx web3
	@ln -sfn ../../.tools/tsx/node_modules tests/clients/node_modules
	.tools/bin/buf generate --template tests/clients/buf.gen.yaml

# Runs the cases of ethereum/execution-apis. CASES is a copy of that repository's tests folder.
conformance:
	@test -f "$(CASES)/chain.rlp" || { echo "give CASES=FOLDER, which holds chain.rlp" >&2; exit 1; }
	@$(TOOLS) protoc geth
	$(CARGO) build --locked --workspace --all-targets
	SAPWOOD_BIN=$(TARGET_DIR)/debug/sapwood SAPWOOD_CASES=$(abspath $(CASES)) \
		$(CARGO) test --locked --workspace --test conformance

lint: clients
	@$(TOOLS) protoc rustfmt clippy buf shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --test conformance \
		--features sapwood-fuzz/fuzzer -- --deny warnings
	patch --quiet --dry-run -p1 <tests/planted.patch
	.tools/bin/shellcheck $(SHELL_SCRIPTS)
	.tools/bin/buf lint
	cd tests/clients && node_modules/.bin/tsc && node_modules/.bin/biome lint --error-on-warnings *.ts
	.tools/bin/web3 -m ruff check --no-cache tests/clients/*.py
	.tools/bin/web3 -m mypy --strict --cache-dir .tools/web3/cache tests/clients/*.py
	@if tag=$$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null); then \
		set -x; .tools/bin/buf breaking --against ".git#tag=$$tag"; \
	fi

# Measures the release build beside its peers. ARGS=--help lists the options.
bench:
	@$(TOOLS) protoc anvil contracts etcd geth haproxy kafka minio nginx
	$(CARGO) build --release --locked --workspace --bin sapwood --bench suite
	SAPWOOD_BIN=$(TARGET_DIR)/release/sapwood $(CARGO) bench --locked --workspace --bench suite -- $(ARGS)

# Runs every fault against the release build, again and again. SOAK_SEED orders them.
soak:
	@$(TOOLS) protoc anvil etcd minio kafka
	$(CARGO) build --release --locked --workspace --bin sapwood --test soak
	SAPWOOD_BIN=$(TARGET_DIR)/release/sapwood SOAK_SECONDS=$(SOAK_SECONDS) \
		$(CARGO) test --release --locked --workspace --test soak -- --nocapture

planted-bugs:
	@$(TOOLS) protoc anvil etcd minio kafka
	scripts/plant-bugs

# Without a sanitizer it needs no nightly compiler, and the parsers have no unsafe code.
fuzz:
	@$(TOOLS) protoc cargo-fuzz
	set -e; for target in $(notdir $(wildcard fuzz/seeds/*)); do \
		mkdir -p fuzz/corpus/$$target; \
		CARGO_PROFILE_RELEASE_LTO=false CARGO_PROFILE_RELEASE_OPT_LEVEL=1 \
		.tools/bin/cargo-fuzz run --sanitizer none --features fuzzer --codegen-units 16 $$target \
			fuzz/corpus/$$target fuzz/seeds/$$target -- \
			-max_total_time=$(FUZZ_SECONDS) -rss_limit_mb=1024 -timeout=10 -verbosity=0 -print_funcs=0 -print_final_stats=1; \
	done

install-check:
	@$(TOOLS) protoc
	scripts/check-install
