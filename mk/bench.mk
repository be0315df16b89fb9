# What only the benchmarks need, so that CI does not install it.
BENCH_PACKAGES := iperf3

.PHONY: bench-deps

bench: bench-deps

bench-deps: deps
	@scripts/install-packages $(BENCH_PACKAGES)
