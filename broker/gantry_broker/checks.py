"""Checks that several requests share. Each raises RequestError with Apache's code."""

from collections.abc import Callable
from typing import Any

from gantry_protocol import fastjson, names
from gantry_protocol.codes import ResponseCode
from gantry_protocol.errors import MalformedData, RequestError
from gantry_protocol.frames import Command

MAX_DIALECT_BYTES = 64 * 1024


def invalid(remark: str) -> RequestError:
    return RequestError(ResponseCode.INVALID_PARAMETER, remark)


def forbidden(remark: str) -> RequestError:
    return RequestError(ResponseCode.NO_PERMISSION, remark)


def legal_topic(name: str) -> str:
    return _legal(name, names.check_topic)


def legal_group(name: str) -> str:
    return _legal(name, names.check_group)


def _legal(name: str, check: Callable[[str], None]) -> str:
    try:
        check(name)
    except MalformedData as error:
        raise invalid(str(error)) from None
    return name


def json_body(request: Command) -> dict[str, Any]:
    body = fastjson.loads(request.body, max_dialect_bytes=MAX_DIALECT_BYTES)
    if not isinstance(body, dict):
        raise MalformedData(f"The body of request {request.code} must be a JSON object.")
    return body


def objects_in(body: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Return a member that is a list of objects, or missing."""
    items = body.get(name) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise MalformedData(f"{name} in the request's body must be a list of objects.")
    return items


def text_in(body: dict[str, Any], name: str, default: str | None = None) -> str:
    value = default if body.get(name) is None else body[name]
    if not isinstance(value, str):
        raise MalformedData(f"{name} in the request's body must be text.")
    return value
