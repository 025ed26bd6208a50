# Everything is built under build/, and each target sets up what it needs.

export PATH := $(CURDIR)/build/venv/bin:$(PATH)
export PYTHONDONTWRITEBYTECODE := 1

# Each step already uses every core.
.NOTPARALLEL:
.PHONY: all qemu stock native series install deb ready lint fuzz demo bench clean
.PHONY: test test-unit test-system test-regression test-long test-deb test-kvm test-upstream

all: qemu native

build/deps.stamp: scripts/install-deps .python-version scripts/packages.txt scripts/requirements.txt
	scripts/install-deps
	touch $@

build/qemu/stock/src: | build/deps.stamp
	scripts/fetch-qemu

stock: build/deps.stamp | build/qemu/stock/src
	scripts/build-qemu stock

qemu: build/deps.stamp | build/qemu/stock/src
	scripts/apply-series
	scripts/build-qemu patched

series:
	scripts/export-series

options-asan := -Db_sanitize=address,undefined -Dc_args=-fno-sanitize-recover=all -Dwerror=true
options-fuzz := -Db_sanitize=address,undefined -Db_lundef=false \
	-Dc_args='-fsanitize=fuzzer-no-link -fno-sanitize-recover=all'
options-tsan := -Db_sanitize=thread -Dwerror=true

build/fuzz/build.ninja: export CC := clang-22
build/%/build.ninja: | build/deps.stamp
	meson setup $(options-$*) $(@D) >/dev/null

# The CLI does not use MiG, whose generated header is for the linter.
native: build/native/build.ninja
	ninja --quiet -C build/native cli/halite virt/halite-hook flaky-disk.so io-fault.so \
		migrate-mig/trace-hooks.h
	install -CD -t build/bin build/native/cli/halite build/native/virt/halite-hook
	ln -sfn qemu-system-x86_64 build/bin/qemu-system-x86_64-halite

libvirt-versions := 11.3 12.9
stock-libvirts := $(libvirt-versions:%=build/libvirt/%/stock)
patched-libvirts := $(libvirt-versions:%=build/libvirt/%/patched)

$(stock-libvirts): build/libvirt/%/stock: | build/deps.stamp
	scripts/fetch-libvirt $*

.SECONDEXPANSION:
$(patched-libvirts): build/libvirt/%/patched: scripts/build-libvirt scripts/libvirt.sh \
		$$(wildcard virt/patches/$$*/*) | build/libvirt/%/stock
	scripts/build-libvirt $*

install: all
	scripts/install

deb: all $(patched-libvirts)
	scripts/build-deb

guest-%: build/deps.stamp
	scripts/build-guest $*

test: export FUZZ_SECONDS ?= 3
test: test-unit fuzz test-system test-regression

test-unit: build/asan/build.ninja build/tsan/build.ninja
	meson test -C build/asan --print-errorlogs
	meson test -C build/tsan --print-errorlogs --suite threads

fuzz: build/fuzz/build.ninja
	ninja --quiet -C build/fuzz fuzzers
	scripts/fuzz

# What every run of a guest needs.
ready: all stock guest-small
	scripts/allow-userfaultfd

test-system: ready $(stock-libvirts) build/libvirt/12.9/patched
	scripts/may-lock-memory pytest -n auto -m "not long and not slow and not nested" $(PYTEST_ARGS)

build/released/built: scripts/build-released | build/deps.stamp
	scripts/build-released

test-long: ready guest-server guest-small-6.12 $(patched-libvirts) build/released/built
	scripts/may-lock-memory pytest -n auto -m "long or slow and not nested" $(PYTEST_ARGS)

test-deb: deb ready
	pytest tests/system/virt/check_packages.py

nested := PYTHONPATH=tests python3 -m harness.nested
nested-pytest := pytest --timeout=1800

# With --exitfirst, no stall can follow a failed test and have it retried.
test-regression: ready guest-outer
	$(nested) --retry-stall $(nested-pytest) --exitfirst tests/system/test_regression.py

# Nested, libvirt takes minutes for each test, and most of those never leave its side.
KVM_TESTS ?= -n 2 -m "not long and (kvm or nested or not virsh)"
KVM_TESTS_6_12 ?= -n 2 -m "kvm or nested"
test-kvm: ready guest-outer guest-outer-6.12 guest-small-6.12 build/libvirt/12.9/patched
	[ "$$(PYTHONPATH=tests python3 -m harness)" = tcg ] || $(MAKE) test-system
	$(nested) $(nested-pytest) $(KVM_TESTS)
	HALITE_OUTER=outer-6.12 $(nested) $(nested-pytest) $(KVM_TESTS_6_12)

test-upstream: ready $(stock-libvirts)
	scripts/test-upstream
	set -e; for version in $(libvirt-versions); do scripts/test-libvirt $$version; done

lint: all
	scripts/lint

demo: ready build/libvirt/12.9/stock
	PYTHONPATH=tests python3 -m bench.demo

bench: ready guest-server guest-desktop guest-jvm guest-i386 guest-outer build/libvirt/12.9/patched
	PYTHONPATH=tests python3 -m bench $(BENCH_ARGS)

clean:
	rm -rf build
