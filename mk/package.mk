.PHONY: package test-install

package: build ## Build dist/twinat_VERSION_ARCHITECTURE.deb
	@scripts/install-packages dpkg-dev
	rm -f dist/twinat_*.deb
	scripts/build-deb $(TARGET_DIR)/release/twinat dist

test-install: package ## Carry traffic through the package, and through `cargo install` of the last commit
	scripts/test-install dist/twinat_*.deb
