"""One table of metrics, and the outputs that are made from it."""
