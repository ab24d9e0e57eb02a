def checksum(data: bytes) -> int:
    """Return CRC-32 masked to 31 bits, as records and registrations carry it."""

def java_hash(text: str) -> int:
    """Return what Java's String.hashCode gives for this text."""
