"""`gpuwarden bench`: runs the same tenants on each way of sharing a GPU, and compares them."""
