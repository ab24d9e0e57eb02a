from libc.stdint cimport int32_t, int64_t, uint8_t

from gantry_protocol._bytes cimport Span


cdef enum:
    MAGIC_V1 = -626843481  # 0xDAA320A7
    MAGIC_V2 = -626843477  # 0xDAA320AB
    MAGIC_BLANK = -875286124  # 0xCBD43194
    BLANK_BYTES = 8
    MIN_RECORD_BYTES = 92
    MAX_PROPERTIES_BYTES = 32767
    CHECKSUM_PROPERTY_BYTES = 20
    BORN_HOST_V6 = 0x10
    STORE_HOST_V6 = 0x20


cdef struct RecordView:
    int32_t size
    int32_t body_crc
    int32_t queue_id
    int32_t flag
    int64_t queue_offset
    int64_t log_offset
    int32_t sys_flag
    int64_t born_timestamp
    Span born_host
    int64_t store_timestamp
    Span store_host
    int32_t reconsume_times
    int64_t prepared_offset
    Span body
    Span topic
    Span properties


cdef struct BatchItem:
    int32_t flag
    Span body
    Span properties


cdef class Record:
    cdef readonly int32_t size, queue_id, flag, sys_flag, reconsume_times
    cdef readonly int64_t queue_offset, log_offset, born_timestamp, store_timestamp, prepared_offset
    cdef readonly bytes born_host, store_host, body, raw_properties
    cdef readonly str topic
    cdef dict _properties


# Fills `out` from the record that starts `data`. False unless its magic and lengths hold.
cdef bint view_record(Span data, RecordView* out) noexcept nogil
# Checks the whole-record checksum if `whole`, otherwise the body's CRC.
cdef bint is_intact(const uint8_t* start, const RecordView* record, bint whole) except -1
# The two give the sizes of a draft as written: its properties, then `extra`, then the checksum.
cdef Py_ssize_t stored_properties_size(Span properties, Span extra) noexcept nogil
cdef Py_ssize_t stored_size(const RecordView* draft, Span extra) noexcept nogil
cdef int write_record(uint8_t* start, RecordView* draft, Span extra) except -1
# Takes the next item off a batch body. False if its lengths do not hold.
cdef bint next_batch_item(Span* rest, BatchItem* out) noexcept nogil
cdef dict properties_dict(Span properties)
cdef Record make_record(const RecordView* view)
