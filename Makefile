# make build   the programs, the guest's kernel and the default image, under target/release
# make install the same under PREFIX, which is ~/.local or for root /usr/local
# make deb     the Debian package, and `make wheel` the Python SDK, under target/release/packages
# make demo    the main job, end to end
# make check   the quick loop: formatting, clippy, rustdoc, and the tests that need no VM or service
# make test    the tests, on real VMs too, with the host's programs unoptimised
# make test-snp  the SEV-SNP code path, on a software model of Milan, Genoa and Turin. It needs root
# make soak    the same on the release build, with the long runs
# make bench   each speed target, beside what it is measured against
# make fuzz    each parser for SECONDS, or only those in TARGETS
# make mutants  cargo-mutants on the code that refuses, or only on PARTS
# make lint    formatting, clippy, rustdoc, licences and sources, ruff and mypy

# The programs find each other, and the tests find them, in this one place.
export CARGO_TARGET_DIR := target

PROFILE := release
OUT = target/$(patsubst dev,debug,$(PROFILE))
PREFIX := $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
GUEST := x86_64-unknown-linux-gnu
STUB := igvm/stub
INTEROP := tests/interop

# The guest's programs are measured, so they must hold no path of the machine that built them.
CARGO_HOME ?= $(HOME)/.cargo
RUST_SOURCE = $(shell rustc --print sysroot)/lib/rustlib/src/rust
RUST_COMMIT = $(shell rustc -vV | sed -n 's/^commit-hash: //p')
GUEST_FLAGS = \
	'--remap-path-prefix=$(CURDIR)=/sealroom' \
	'--remap-path-prefix=$(CARGO_HOME)=/cargo' \
	'--remap-path-prefix=$(RUST_SOURCE)=/rustc/$(RUST_COMMIT)'
# Cargo chooses features for all that is named, so each step of one run names the same crates, and each
# dependency compiles once. The tests name everything, so that they run the programs that they built.
SHIPPED := $(addprefix --package=sealroom-,cli hostd python simulator verifier vmm)
CRATES := $(if $(filter test test-snp snp-model soak bench interop,$(MAKECMDGOALS)),--workspace --examples,$(SHIPPED))
# If the wheel is wanted too, its library compiles beside the programs.
WHEEL_LIB := $(if $(filter wheel,$(MAKECMDGOALS)),--lib)
GUEST_BUILD := --profile guest --target $(GUEST) -p sealroom-attester -p sealroom-proxy --features guest

.PHONY: build compile check lint-rust images large-images install deb wheel demo test test-snp snp-model soak bench fuzz mutants lint tools test-tools interop clients programs stub guest
# With --jobs, one step compiles while another downloads. Cargo counts its own jobs.
unexport MAKEFLAGS MFLAGS

build: compile
	$(OUT)/sealroom image kernel igvm/kernel --repin-vanished --out $(OUT)/guest/kernel
	$(OUT)/sealroom image build igvm/images/default.toml --repin-vanished --out $(OUT)/images/default

# Side by side, since each build ends with a link that leaves a core idle.
compile: tools
	@$(MAKE) --no-print-directory --jobs=3 --old-file=tools PROFILE=$(PROFILE) CRATES='$(CRATES)' WHEEL_LIB=$(WHEEL_LIB) programs stub guest

images: build
	$(call build_images,$(addprefix igvm/images/,data-science example-job minimal) $(addprefix tests/images/,compiler packaged-kernel))

# Each takes minutes to build, and to run under emulation.
large-images: build
	$(call build_images,igvm/images/browser igvm/images/coding)

install: build
	scripts/install.sh $(OUT) "$(DESTDIR)$(subst ~/,$(HOME)/,$(PREFIX))"

deb: build
	scripts/package-deb.sh $(OUT)

wheel: tools
	scripts/package-wheel.sh $(PROFILE) $(OUT) $(CRATES)

demo: build
	scripts/demo.sh

test: PROFILE := dev
test: test-tools images deb interop snp-model
	cargo test --profile $(PROFILE) --workspace

test-snp: PROFILE := dev
test-snp: images snp-model
	@[ "$$(id -u)" = 0 ] || { echo "The VMM's jail needs root." >&2 && exit 1; }
	SEALROOM_SOAK=1 cargo test --profile $(PROFILE) --workspace --test snp -- --include-ignored

snp-model: compile
	@scripts/install-tools.sh --snp-model
	scripts/build-snp-emulator.sh
	cargo build --profile $(PROFILE) $(CRATES) --lib

soak: INTEROP_FLAGS := --all-features
soak: test-tools images large-images deb interop snp-model
	cargo clippy -p sealroom-cli --no-default-features -- -D warnings
	SEALROOM_SOAK=1 cargo test --release --workspace --no-fail-fast -- --include-ignored

# Other people's clients, for the tests.
interop: build clients wheel
	$(OUT)/python/bin/pip install --quiet --disable-pip-version-check --requirement sdk/python/tests/requirements.txt
	$(OUT)/sealroom image build $(INTEROP)/image.toml --repin-vanished --out target/peers/image

clients: test-tools
	scripts/install-interop.sh
	cd $(INTEROP) && cargo build --locked $(INTEROP_FLAGS)

bench: images wheel snp-model
	scripts/install-peers.sh
	rm -f target/bench.json
	PATH="$(CURDIR)/target/peers/bin:$$PATH" cargo bench --no-fail-fast --workspace --bench '*'

SECONDS := 600
fuzz: tools
	scripts/fuzz.sh $(SECONDS) $(TARGETS)

mutants: tools
	scripts/mutants.sh $(PARTS)

# clippy links nothing, so libFuzzer need not be compiled.
UNLINKED_FUZZER := CUSTOM_LIBFUZZER_PATH=/libfuzzer.a
lint-rust: tools
	cargo fmt --all --check
	$(UNLINKED_FUZZER) cargo clippy --workspace --all-targets --features sealroom-fuzz/libfuzzer-sys,guest -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --lib --no-deps

check: lint-rust
	CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=$(CURDIR)/scripts/run-if-quick.sh cargo test --workspace --no-fail-fast -- --quiet

lint: lint-rust
	cd $(STUB) && cargo fmt --check
	cd $(INTEROP) && cargo fmt --check
	cd $(STUB) && cargo clippy --release --all-targets -- -D warnings
	cd $(INTEROP) && cargo clippy --locked --all-features -- -D warnings
	scripts/lint-dependencies.sh
	scripts/lint-python.sh

tools:
	@scripts/install-tools.sh

test-tools:
	@scripts/install-tools.sh --tests

programs: tools
	cargo build --profile $(PROFILE) $(CRATES) --bins $(WHEEL_LIB)

# Flags in the environment would replace those in the stub's own configuration.
stub: tools
	cd $(STUB) && env -u RUSTFLAGS -u CARGO_ENCODED_RUSTFLAGS cargo build --release
	@$(call place,$(STUB)/target/$(GUEST)/release/stub,stub)

# The encoded form outranks every other source of flags, and allows spaces in paths.
guest: tools
	@echo "cargo build $(GUEST_BUILD)"
	@CARGO_ENCODED_RUSTFLAGS="$$(printf '%s\037' $(GUEST_FLAGS))-Ctarget-feature=+crt-static" cargo build $(GUEST_BUILD)
	@$(call place,target/$(GUEST)/guest/sealroom-attester,attester)
	@$(call place,target/$(GUEST)/guest/sealroom-proxy,proxy)

# Builds each manifest in $(1), which are named without `.toml`.
build_images = for name in $(1); do \
	$(OUT)/sealroom image build $$name.toml --repin-vanished --out $(OUT)/images/$${name\#\#*/} || exit; done

# Copies $(1) to where `sealroom image build` looks for it, unless it is already there.
place = cmp -s $(1) $(OUT)/guest/$(2) || install -D $(1) $(OUT)/guest/$(2)
