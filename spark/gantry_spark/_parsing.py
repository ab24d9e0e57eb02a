"""Parses JSON bodies by a schema, and says of each that does not fit why not."""

from collections.abc import Iterable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from gantry_spark._columns import BODY_ERROR_PROPERTY

_CORRUPT = "_gantry_corrupt"
_MISFIT = "the body does not fit the schema"
_STRICT = {
    "columnNameOfCorruptRecord": _CORRUPT,
    "allowSingleQuotes": "false",
    "allowNonNumericNumbers": "false",
}


def with_parsed_body(messages: DataFrame, schema: StructType) -> DataFrame:
    """Add `parsed`, and `reason`, which is null if the body fits."""
    text = F.regexp_replace(F.try_validate_utf8(F.col("body").cast("string")), "^\ufeff", "")
    messages = messages.withColumn("text", text).withColumn("parsed", _parse(schema.fields))
    missing = _first(
        F.when(F.col("parsed").getField(field.name).isNull(), f"field {field.name} is missing")
        for field in schema
        if not field.nullable
    )
    # Only the bodies that do not fit are parsed again, field by field.
    misfit = _first(
        F.when(
            _parse([field]).getField(_CORRUPT).isNotNull(),
            f"field {field.name} is not {field.dataType.simpleString()}",
        )
        for field in schema
    )
    # from_json ignores whatever follows the first value. Inside an array, that is an error.
    values = F.json_array_length(F.concat(F.lit("["), F.col("text"), F.lit(",0]")))
    reason = F.coalesce(
        F.try_element_at("properties", F.lit(BODY_ERROR_PROPERTY)),
        F.when(F.col("text").isNull(), "the body is not UTF-8 text")
        .when(~values.eqNullSafe(2), "the body is not one JSON value")
        .when(~F.col("text").rlike(r"^\s*\{"), "the body is not a JSON object")
        .when(F.col("parsed").getField(_CORRUPT).isNotNull(), F.coalesce(misfit, F.lit(_MISFIT)))
        .otherwise(missing),
    )
    parsed = F.col("parsed").dropFields(_CORRUPT)
    return messages.withColumn("reason", reason).withColumn("parsed", parsed).drop("text")


def _parse(fields: list[StructField]) -> Column:
    return F.from_json("text", StructType([*fields, StructField(_CORRUPT, StringType())]), _STRICT)


def _first(reasons: Iterable[Column]) -> Column:
    return F.coalesce(*reasons, F.lit(None).cast("string"))
