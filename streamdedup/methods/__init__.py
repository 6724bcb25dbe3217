"""One module a method: fingerprint a batch, name its index keys, judge candidates."""
