# Each target does its own set-up. Tests that need the public traces read MUSTER_SHARED, and say so if it is unset.

.PHONY: build demo test test-pytorch lint bench-scheduler bench-simulator setup

build: setup
	cargo build --locked --release --bin muster

demo: build
	examples/demo.sh target/release/muster

test: setup
	scripts/python-env tools >/dev/null
	cargo test --locked --workspace

test-pytorch: setup
	scripts/python-env pytorch >/dev/null
	cargo test --locked --workspace --features pytorch --test pytorch

lint: setup
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- --deny warnings
	scripts/lint-python

bench-scheduler: setup
	cargo bench --locked --package muster-control --bench scale

bench-simulator: setup
	cargo bench --locked --package muster-simulation --bench replay

setup:
	@scripts/setup
