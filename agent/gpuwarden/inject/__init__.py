"""Scripts that put the shim into containers. Each stands alone, on the standard library."""
