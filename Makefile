# `make help` lists the targets. A file in mk/ may add targets, and append to PACKAGES and TEST_PREREQUISITES.

CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
AS_ROOT := $(CURDIR)/scripts/as-root
# Cargo builds as the caller, and runs what it built as root.
ROOT_RUNNER := --config 'target."cfg(all())".runner = ["$(AS_ROOT)"]'
# The lab's tests mostly wait, so more of them run at once than a small machine has cores.
TEST_THREADS ?= 4

# Debian and Ubuntu packages. `make deps` installs those that are missing.
PACKAGES := gcc libc6-dev pkg-config libmnl-dev libnftnl-dev \
	conntrack iproute2 iptables nftables openssl openvpn tcpdump util-linux
TEST_PREREQUISITES := promtool

export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin:/sbin

.DEFAULT_GOAL := help
.PHONY: help deps promtool build lab demo demo-ha test chaos lint bench

include $(wildcard mk/*.mk)

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | awk -F ':.*## ' '{ printf "  %-14s %s\n", $$1, $$2 }'

deps: ## Install the system packages that are missing
	@scripts/install-packages $(PACKAGES)

promtool: deps
	@scripts/install-promtool .tools/bin

build: deps ## Build target/release/twinat
	$(CARGO) build --locked --release

lab: deps
	$(CARGO) build --locked -p twinat -p twinat-lab

demo: lab ## Watch 10.100.23.42 reach the other 10.100.23.42
	@$(AS_ROOT) $(TARGET_DIR)/debug/demo

demo-ha: lab ## Watch a connection outlive its VPN server
	@$(AS_ROOT) $(TARGET_DIR)/debug/demo-ha

test: deps $(TEST_PREREQUISITES) ## Run every test, or those whose name holds TEST
	$(CARGO) build --locked --workspace --all-targets
	$(CARGO) test --locked --workspace --no-fail-fast $(ROOT_RUNNER) -- --test-threads $(TEST_THREADS) $(TEST)

chaos: lab ## Break things at random under load: FAULTS per scenario, from SEED
	@$(AS_ROOT) $(TARGET_DIR)/debug/chaos $(or $(FAULTS),50) $(SEED)

lint: deps ## Check the formatting, and run clippy
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --test old_kernel -- -D warnings

bench: deps ## Measure each figure beside its baseline
	benches/run $(BENCH)
