"""Registers the "gantry" format: Spark imports every top-level pyspark_* module."""
