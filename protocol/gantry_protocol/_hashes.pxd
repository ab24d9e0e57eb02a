from libc.stdint cimport int32_t, uint32_t

from gantry_protocol._bytes cimport Span


cdef int32_t masked_crc(Span data) except -1
cdef uint32_t extend_hash(uint32_t seed, Span text) noexcept
