"""The rules of epochs and in-sync sets, without I/O. Internal to Gantry."""
