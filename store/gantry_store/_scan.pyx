"""Finds how far a stretch of the log holds intact records."""

cimport cython
from libc.stdint cimport int64_t, uint8_t

from gantry_protocol._bytes cimport span
from gantry_protocol._records cimport RecordView, is_intact, view_record


@cython.boundscheck(False)
def intact_prefix(const uint8_t[::1] data not None, int64_t log_offset, int64_t checksummed_from):
    cdef Py_ssize_t position = 0, size = data.shape[0]
    cdef int64_t timestamp = 0
    cdef RecordView record
    while (
        position < size
        and view_record(span(&data[position], size - position), &record)
        and record.log_offset == log_offset + position
        and is_intact(&data[position], &record, record.log_offset >= checksummed_from)
    ):
        position += record.size
        timestamp = record.store_timestamp
    return position, timestamp
