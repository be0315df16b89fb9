# `make help` lists the targets.

CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
AS_ROOT := $(CURDIR)/scripts/as-root
# Cargo builds as the caller, and runs what it built as root.
ROOT_RUNNER := --config 'target."cfg(all())".runner = ["$(AS_ROOT)"]'
CARGO_TEST := $(CARGO) test --locked --workspace --no-fail-fast $(ROOT_RUNNER)
# The lab's tests mostly wait, so more of them run at once than a small machine has cores.
TEST_THREADS ?= 4
TEST_OPTIONS := --test-threads $(TEST_THREADS) $(TEST)
KERNEL_TESTS ?= reach leaks isolation mtu commands lock repair coexist
IMAGE ?= $(TARGET_DIR)/twinat.oci.tar

# Debian and Ubuntu packages. Each target installs the missing ones of the group that it uses.
BUILD_PACKAGES := clang gcc libc6-dev pkg-config libmnl-dev libnftnl-dev
DEMO_PACKAGES := $(BUILD_PACKAGES) iproute2 openssl openvpn
WIREGUARD_PACKAGES := mount util-linux wireguard-go wireguard-tools
LAB_PACKAGES := $(DEMO_PACKAGES) $(WIREGUARD_PACKAGES) conntrack iptables nftables
TEST_PACKAGES := $(LAB_PACKAGES) bind9-dnsutils dnsmasq-base iputils-ping systemd tcpdump traceroute
# The last is for its seccomp profile, which stands for RuntimeDefault in the tests.
CLUSTER_PACKAGES := $(LAB_PACKAGES) containernetworking-plugins crun umoci golang-github-containers-common

export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin:/sbin

.DEFAULT_GOAL := help
.PHONY: help build image image-all package demo demo-ha demo-sites lint chaos bench
.PHONY: test test-released test-upgrade test-cluster test-kernel test-install
.PHONY: deps build-deps demo-deps lab-deps cluster-deps promtool lab

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | awk -F ':.*## ' '{ printf "  %-14s %s\n", $$1, $$2 }'

build: build-deps ## Build target/release/twinat
	$(CARGO) build --locked --release

image: $(if $(BINARY),,build) ## Build the OCI archive target/twinat.oci.tar, from a release build or from BINARY
	@scripts/build-image "$(or $(BINARY),$(TARGET_DIR)/release/twinat)" "$(IMAGE)"

image-all: build-deps ## Build the same archive for amd64 and arm64. Needs Debian and rustup
	@amd64=$$(scripts/cross-build amd64) && arm64=$$(scripts/cross-build arm64) && scripts/build-image "$$amd64" "$$arm64" "$(IMAGE)"

package: build ## Build dist/twinat_VERSION_ARCHITECTURE.deb
	@scripts/install-packages dpkg-dev
	rm -f dist/twinat_*.deb
	scripts/build-deb $(TARGET_DIR)/release/twinat dist

demo: lab ## Watch 10.100.23.42 reach the other 10.100.23.42
	@$(AS_ROOT) $(TARGET_DIR)/debug/demo

demo-ha: lab ## Watch a connection outlive its VPN server
	@$(AS_ROOT) $(TARGET_DIR)/debug/demo-ha

demo-sites: lab ## Watch a hub reach four customers that all use 192.168.1.0/24
	@scripts/install-packages $(WIREGUARD_PACKAGES)
	@$(AS_ROOT) $(TARGET_DIR)/debug/demo-sites

# `--all-targets` leaves out the test targets that `make test` does not run. `--test '*'` has them, but is
# ignored beside `--all-targets`, so clippy runs twice.
lint: build-deps ## Check the formatting, and run clippy
	$(CARGO) fmt --all --check
	$(CARGO) fmt --check --manifest-path tests/fuzz/Cargo.toml
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) clippy --locked --workspace --test '*' -- -D warnings

test: deps promtool ## Run the tests that need no Kubernetes, or those whose name holds TEST
	$(CARGO) build --locked --workspace --all-targets
	$(CARGO_TEST) -- $(TEST_OPTIONS)

test-released: lab-deps ## Run only the part of `make test` that compares with the recordings of the release
	$(CARGO) build --locked --workspace --bin twinat --test released
	$(CARGO_TEST) --test released --test released_api -- $(TEST_OPTIONS)

test-upgrade: lab-deps ## Build the release from git history, and upgrade from it and roll back to it under load
	$(CARGO) build --locked --workspace --bin twinat --test upgrade
	released=$$(scripts/build-release) && LAB_RELEASED=$$released $(CARGO_TEST) --test upgrade -- $(TEST_OPTIONS)

test-cluster: cluster-deps promtool ## Test the extension, injection, node mode and deploy/ in real clusters. Needs micromamba
	$(CARGO) build --locked --workspace --bin twinat --test node
	$(CARGO_TEST) --test node --test deploy --test released_node --test controller --test landscape -- $(TEST_OPTIONS)

test-kernel: lab-deps ## Run the main end-to-end tests on Debian 12's Linux 6.1, under qemu
	@scripts/install-packages qemu-system-x86 busybox-static kmod jq
	$(CARGO) build --locked --workspace --bin twinat --test old_kernel
	scripts/test-in-kernel $(KERNEL_TESTS)

test-install: lab-deps package ## Carry traffic through the package, and through `cargo install` of the last commit
	scripts/test-install dist/twinat_*.deb

chaos: lab-deps ## Break things at random under load: FAULTS in each of SCENARIOS, from SEED, of all or some KINDS
	$(CARGO) build --locked --workspace --bin twinat --bin chaos --test chaos
	@$(AS_ROOT) $(TARGET_DIR)/debug/chaos $(or $(FAULTS),50) $(SEED) $(SCENARIOS) $(KINDS)

bench: cluster-deps ## Measure each figure beside its baseline. Needs micromamba
	@scripts/install-packages iperf3
	benches/run $(BENCH)

deps: ## Install the missing system packages that `make test` needs
	@scripts/install-packages $(TEST_PACKAGES)

build-deps:
	@scripts/install-packages $(BUILD_PACKAGES)

demo-deps:
	@scripts/install-packages $(DEMO_PACKAGES)

lab-deps:
	@scripts/install-packages $(LAB_PACKAGES)

cluster-deps:
	@scripts/install-kubernetes .tools/kubernetes
	@scripts/install-packages $(CLUSTER_PACKAGES)
	@scripts/unpack-packages .tools/containers containerd runc busybox-static

promtool:
	@scripts/install-promtool .tools/bin

lab: demo-deps
	$(CARGO) build --locked -p twinat -p twinat-lab
