# The end-to-end tests on Debian 12's kernel, which cannot lock a table, loads netfilter as modules, and has bonding.

KERNEL_TESTS ?= old_kernel reach leaks isolation mtu commands lock repair coexist

.PHONY: test-kernel
test-kernel: lab ## Run the main end-to-end tests on Debian 12's Linux 6.1, under qemu
	@scripts/install-packages qemu-system-x86 busybox-static kmod jq
	$(CARGO) test --locked -p twinat-lab --no-run --message-format json $(KERNEL_TESTS:%=--test %) \
		| jq -r 'select(.profile.test and .executable) | .executable' >$(TARGET_DIR)/kernel-tests
	@echo 'status=0; for test in $$(cat $(TARGET_DIR)/kernel-tests); do \
		LAB_TIMEOUT_SCALE=10 $$test --test-threads 2 $(TEST) || status=1; done; exit $$status' >$(TARGET_DIR)/kernel-job
	@test -s $(TARGET_DIR)/kernel-tests
	$(AS_ROOT) scripts/in-old-kernel $(TARGET_DIR)/kernel-job
