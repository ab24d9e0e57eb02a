"""Tag expressions: `*`, or tags parted by `||`."""

from gantry_protocol.errors import MalformedData, quoted

MAX_EXPRESSION_CHARACTERS = 65536


def parse_tags(expression: str) -> frozenset[str] | None:
    """Return the wanted tags, or None if every message is wanted."""
    if len(expression) > MAX_EXPRESSION_CHARACTERS:
        raise MalformedData(
            f"The tag expression has {len(expression):,} characters and the limit is "
            f"{MAX_EXPRESSION_CHARACTERS:,}. Subscribe to fewer tags."
        )
    if expression.strip() in ("", "*"):
        return None
    tags = frozenset(tag.strip() for tag in expression.split("||")) - {""}
    if not tags:
        raise MalformedData(f"{quoted(expression)} names no tag. Write `*`, or tags like `a || b`.")
    return tags
