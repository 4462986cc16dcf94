"""What `gpuwarden bench` runs as tenants: the same program on every path."""
