"""Checked access to a command's header fields. A pull reads seven, so this is compiled."""

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, int64_t, uint8_t

from gantry_protocol._bytes cimport parse_decimal, span
from gantry_protocol._frames cimport Command

from gantry_protocol.codes import ResponseCode
from gantry_protocol.errors import RequestError, quoted


cpdef str text_field(Command command, str name):
    value = command.fields.get(name)
    if value is None:
        raise RequestError(
            ResponseCode.SYSTEM_ERROR, f"Request {command.code} lacks the header field {name}."
        )
    return <str?>value


cdef _number(Command command, str name, default, int64_t low, int64_t high):
    cdef str text = command.fields.get(name)
    cdef Py_ssize_t size
    cdef const char* digits
    cdef int64_t value
    if not text:
        if default is not None:
            return default
        text = text_field(command, name)
    digits = PyUnicode_AsUTF8AndSize(text, &size)
    if parse_decimal(span(<const uint8_t*>digits, size), &value):
        if low <= value <= high:
            return value
    # Only 19 digits get here. int() alone would also take spaces and other scripts' digits.
    elif size <= 20 and text.isascii() and text.removeprefix("-").isdigit():
        if low <= int(text) <= high:
            return int(text)
    raise RequestError(
        ResponseCode.SYSTEM_ERROR,
        f"Header field {name} is {quoted(text)}; it must be a whole number from {low} to {high}.",
    )


def int_field(
    Command command not None, str name, default=None, *, int64_t low=INT32_MIN,
    int64_t high=INT32_MAX,
):
    return _number(command, name, default, low, high)


def long_field(Command command not None, str name, default=None):
    return _number(command, name, default, INT64_MIN, INT64_MAX)
