"""Why a limited process is not held by the shim, and how to mend that."""
