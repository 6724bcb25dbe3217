"""The strictness setting, as kernels take it."""

STRICT, BALANCED, LOOSE = range(3)
LEVELS = {"strict": STRICT, "balanced": BALANCED, "loose": LOOSE}
