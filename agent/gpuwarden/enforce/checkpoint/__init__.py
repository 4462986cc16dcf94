"""The driver's checkpoint, which moves a whole process off its cards and needs no shim."""
