def intact_prefix(
    data: bytes | bytearray | memoryview, log_offset: int, checksummed_from: int
) -> tuple[int, int]:
    """Return the bytes of intact records that `data` starts with, and the last one's store time.

    `data` lies at `log_offset`. Records from `checksummed_from` on must have the whole-record
    checksum; earlier ones, written by Apache's broker, have only their body's.
    """
