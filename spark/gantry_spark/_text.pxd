# Inline helpers for text in records.

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from gantry_protocol._bytes cimport Span


cdef inline bint is_utf8(Span text) noexcept nogil:
    """Whether the text is well-formed: no surrogates, overlong forms or cut sequences."""
    cdef Py_ssize_t index, position = 0, more
    cdef uint8_t lead, low, high
    cdef uint64_t eight
    while text.size - position >= 8:
        memcpy(&eight, text.data + position, 8)
        if eight & 0x8080808080808080ULL:
            break
        position += 8
    while position < text.size:
        lead = text.data[position]
        position += 1
        if lead < 0x80:
            continue
        more = 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
        if not 0xC2 <= lead <= 0xF4 or more > text.size - position:
            return False
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        for index in range(more):
            if not low <= text.data[position + index] <= high:
                return False
            low, high = 0x80, 0xBF
        position += more
    return True


cdef inline uint32_t fnv_hash(Span text) noexcept nogil:
    cdef uint32_t value = 2166136261U
    cdef Py_ssize_t index
    for index in range(text.size):
        value = (value ^ text.data[index]) * 16777619U
    return value


cdef inline uint8_t* put_hex(uint8_t* at, Span data) noexcept nogil:
    cdef const char* digits = "0123456789ABCDEF"
    cdef Py_ssize_t index
    for index in range(data.size):
        at[2 * index] = digits[data.data[index] >> 4]
        at[2 * index + 1] = digits[data.data[index] & 15]
    return at + 2 * data.size
