"""Who the tenants are, and what their limits are."""
