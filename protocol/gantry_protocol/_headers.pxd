from libc.stdint cimport int32_t, uint8_t

from gantry_protocol._bytes cimport Span


cdef enum:
    MAX_FIELDS = 128
    MAX_NESTING = 16


cdef struct Header:
    bint binary
    int32_t code
    int32_t version
    int32_t opaque
    int32_t flag
    int language_number
    Span language_name
    Span remark
    int field_count
    Span names[MAX_FIELDS]
    Span values[MAX_FIELDS]


# Returns NULL, or what is wrong. Spans point into `text` or `scratch`, which is as long as `text`.
cdef const char* parse_header(int encoding, Span text, uint8_t* scratch, Header* out) noexcept nogil
