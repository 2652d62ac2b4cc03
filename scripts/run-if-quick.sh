#!/bin/sh
# Cargo's runner for `make check`. It runs a test program, less the tests that need a VM, an image, a
# Python tool or a server. Choosing targets in Cargo instead would change features, and compile everything again.
set -eu
case "${CARGO_PKG_NAME-}:${1##*/}" in
sealroom-tests:vm-* | sealroom-tests:snp-* | sealroom-tests:images-* | sealroom-tests:verifier-*) ;;
sealroom-cli:*) exec "$@" --skip peer:: --skip each_likely_input_is_named ;;
sealroom-verifier:*) exec "$@" --skip postgresql ;;
*) exec "$@" ;;
esac
