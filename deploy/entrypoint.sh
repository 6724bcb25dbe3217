#!/bin/sh
# Numba uses a cache only where it can write. It also adds kernels there when the CPU differs from the builder's.
set -e
if [ ! -d "$NUMBA_CACHE_DIR" ]; then
    # The copy gets its name only once it is whole and on disk, so a container killed meanwhile leaves no broken cache.
    partial="${NUMBA_CACHE_DIR%/}.partial"
    rm -rf "$partial"
    mkdir -p "$partial"
    cp -R "${BUILT_KERNELS:-/opt/kernels}/." "$partial"
    sync -f "$partial"
    mv -T "$partial" "${NUMBA_CACHE_DIR%/}"
fi
exec streamdedup "$@"
