"""RocketMQ's wire and record formats: bytes in, values out, no I/O. Internal to Gantry."""
