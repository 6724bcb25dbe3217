#!/bin/sh
# Numba uses a cache only where it can write. It also adds kernels there when the CPU differs from the builder's.
set -e
[ -d "$NUMBA_CACHE_DIR" ] || cp -R /opt/kernels "$NUMBA_CACHE_DIR"
exec streamdedup "$@"
