"""Registers the "gantry" format: Spark imports every top-level pyspark_* module."""

from gantry_spark import GantryDataSource as DefaultSource

__all__ = ["DefaultSource"]
