#!/bin/sh
# maturin would build the Python SDK alone, with other features, and so compile 150 crates a second time.
# This builds it with the arguments in BUILD instead, and maturin finds its library in the same messages.
set -eu
unset CARGO
[ "$1" = rustc ] || exec cargo "$@"
# They name an interpreter, on which the stable ABI does not depend, and would make pyo3 compile again.
unset PYO3_CONFIG_FILE PYO3_ENVIRONMENT_SIGNATURE PYO3_PYTHON PYTHON_SYS_EXECUTABLE
# shellcheck disable=SC2086 # One word for each argument.
exec cargo build $BUILD --lib --locked --message-format json-render-diagnostics
