# The last is for its seccomp profile, which stands for RuntimeDefault in the tests.
PACKAGES += crun make systemd umoci golang-github-containers-common
TEST_PREREQUISITES += kubernetes

IMAGE ?= $(TARGET_DIR)/twinat.oci.tar

.PHONY: kubernetes image

kubernetes:
	@scripts/install-kubernetes .tools/kubernetes

bench: kubernetes

image: $(if $(BINARY),,build) ## Build the OCI archive target/twinat.oci.tar, from a release build or from BINARY
	@scripts/build-image "$(or $(BINARY),$(TARGET_DIR)/release/twinat)" "$(IMAGE)"
