"""Gantry and Apache RocketMQ as a Spark data source, under the format name "gantry".

Installing the package registers the format; nothing here needs to be imported for that.
"""

from gantry_spark._progress import lag
from gantry_spark._source import GantryDataSource

__all__ = ["GantryDataSource", "lag"]
