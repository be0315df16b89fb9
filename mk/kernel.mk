# The end-to-end tests on Debian 12's kernel, which cannot lock a table, loads netfilter as modules, and has bonding.

KERNEL_TESTS ?= reach leaks isolation mtu commands lock repair coexist

.PHONY: test-kernel
test-kernel: lab ## Run the main end-to-end tests on Debian 12's Linux 6.1, under qemu
	@scripts/install-packages qemu-system-x86 busybox-static kmod jq
	scripts/test-in-kernel $(KERNEL_TESTS)
