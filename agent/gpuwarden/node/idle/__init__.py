"""Takes back memory that is held with no GPU work."""
