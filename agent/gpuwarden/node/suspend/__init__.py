"""Suspends a tenant, by swap or by the driver's checkpoint, and resumes it."""
