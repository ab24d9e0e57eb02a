"""Tag expressions: `*`, or tags parted by `||`."""

from gantry_protocol.errors import MalformedData, quoted

MAX_EXPRESSION_CHARACTERS = 65536
# What Java's trim() removes. Other Unicode spaces are part of a tag.
_BLANKS = "".join(map(chr, range(33)))


def parse_tags(expression: str) -> frozenset[str] | None:
    """Return the wanted tags, or None if every message is wanted."""
    if len(expression) > MAX_EXPRESSION_CHARACTERS:
        raise MalformedData(
            f"The tag expression has {len(expression):,} characters and the limit is "
            f"{MAX_EXPRESSION_CHARACTERS:,}. Subscribe to fewer tags."
        )
    if expression.strip(_BLANKS) in ("", "*"):
        return None
    tags = frozenset(tag.strip(_BLANKS) for tag in expression.split("||")) - {""}
    if not tags:
        raise MalformedData(f"{quoted(expression)} names no tag. Write `*`, or tags like `a || b`.")
    return tags
