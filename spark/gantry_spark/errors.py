"""What the connector raises. Spark shows the class name and the message."""

__all__ = ["DataLossError", "GantrySparkError", "PlanningError", "UnavailableError"]


class GantrySparkError(Exception):
    """A read or write failed; the message names the cause and the remedy."""


class PlanningError(GantrySparkError):
    """An option, a column or a topic is wrong. Trying again will not help."""


class UnavailableError(GantrySparkError):
    """A server did not answer in time. Nothing was skipped, so the job can be run again."""


class DataLossError(GantrySparkError):
    """Messages that the query should read are gone, and `failOnDataLoss` is on."""
