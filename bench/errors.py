"""The error that makes a measurement void."""


class BenchError(RuntimeError):
    """A workload could not run, or a peer did not do the work that it was timed for."""
