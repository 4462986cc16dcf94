"""What puts the shim into containers. Each script stands alone, on the standard library."""
