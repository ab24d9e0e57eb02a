"""Parses a frame's header, JSON or binary, into spans without making Python objects.

Binary layout: i16 code, i8 language, i16 version, i32 opaque, i32 flag, i32 length + remark,
i32 length + pairs of (i16 length + name, i32 length + value).
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy

from gantry_protocol._bytes cimport Span, get_i16, get_i32, is_word, parse_decimal, put_span, span


cdef struct Reader:
    const uint8_t* at
    const uint8_t* end
    uint8_t* scratch


cdef const char* parse_header(
    int encoding, Span text, uint8_t* scratch, Header* out
) noexcept nogil:
    cdef Reader reader = Reader(text.data, text.data + text.size, scratch)
    out.binary = encoding == 1
    out.code = out.version = out.opaque = out.flag = out.field_count = 0
    out.language_number = -1
    out.language_name = out.remark = span(NULL, 0)
    if encoding == 0:
        return _parse_json(&reader, out)
    if encoding == 1:
        return _parse_binary(&reader, out)
    return "its header encoding is neither JSON (0) nor ROCKETMQ (1)"


cdef inline bint _take_counted(Reader* reader, int width, Span* out) noexcept nogil:
    cdef Py_ssize_t size
    if reader.end - reader.at < width:
        return False
    size = get_i16(reader.at) if width == 2 else get_i32(reader.at)
    reader.at += width
    if not 0 <= size <= reader.end - reader.at:
        return False
    out[0] = span(reader.at, size)
    reader.at += size
    return True


cdef const char* _parse_binary(Reader* reader, Header* out) noexcept nogil:
    cdef Span pairs, name, value
    if reader.end - reader.at < 13:
        return "its binary header is too short"
    out.code = get_i16(reader.at)
    out.language_number = reader.at[2]
    out.version = get_i16(reader.at + 3)
    out.opaque = get_i32(reader.at + 5)
    out.flag = get_i32(reader.at + 9)
    reader.at += 13
    if not (_take_counted(reader, 4, &out.remark) and _take_counted(reader, 4, &pairs)):
        return "a length in its binary header runs past the header"
    reader[0] = Reader(pairs.data, pairs.data + pairs.size, NULL)
    while reader.at < reader.end:
        if not (_take_counted(reader, 2, &name) and _take_counted(reader, 4, &value)):
            return "a field in its binary header runs past the header"
        # Java reads an empty binary string as null.
        if value.size and not _add_field(out, name, value):
            return "its header has more than 128 fields"
    return NULL


cdef inline bint _add_field(Header* out, Span name, Span value) noexcept nogil:
    if out.field_count == MAX_FIELDS:
        return False
    out.names[out.field_count] = name
    out.values[out.field_count] = value
    out.field_count += 1
    return True


cdef inline int _peek(Reader* reader) noexcept nogil:
    while reader.at < reader.end:
        if reader.at[0] > 32:
            return reader.at[0]
        reader.at += 1
    return -1


cdef inline bint _skip(Reader* reader, int expected) noexcept nogil:
    if _peek(reader) != expected:
        return False
    reader.at += 1
    return True


cdef inline int _next_member(Reader* reader, bint first, Span* name) noexcept nogil:
    """Read up to an object's next value: 1 if there is one, 0 at the end, -1 if malformed."""
    if _skip(reader, c'}'):
        return 0
    if not first and not _skip(reader, c','):
        return -1
    return 1 if _skip(reader, c'"') and _take_string(reader, name) and _skip(reader, c':') else -1


cdef const char* _parse_json(Reader* reader, Header* out) noexcept nogil:
    cdef const char* problem
    cdef Span name, value
    cdef int32_t* target
    cdef int64_t number
    cdef bint has_code = False
    cdef int more = _next_member(reader, True, &name) if _skip(reader, c'{') else -1
    while more == 1:
        target = NULL
        if is_word(name, "extFields") and _skip(reader, c'{'):
            problem = _parse_fields(reader, out)
            if problem != NULL:
                return problem
        elif not _take_value(reader, &value):
            break
        elif value.data == NULL:
            pass
        elif is_word(name, "code"):
            target, has_code = &out.code, True
        elif is_word(name, "opaque"):
            target = &out.opaque
        elif is_word(name, "flag"):
            target = &out.flag
        elif is_word(name, "version"):
            target = &out.version
        elif is_word(name, "language"):
            out.language_name = value
        elif is_word(name, "remark"):
            out.remark = value
        elif is_word(name, "extFields"):
            return "extFields in its header is not an object"
        if target != NULL:
            if not parse_decimal(value, &number) or number != <int32_t>number:
                return "code, opaque, flag or version in its header is not a 32-bit integer"
            target[0] = <int32_t>number
        more = _next_member(reader, False, &name)
    if more != 0 or _peek(reader) != -1:
        return "its header is not a JSON object, or nests deeper than 16"
    return <const char*>NULL if has_code else <const char*>"its header has no code"


cdef const char* _parse_fields(Reader* reader, Header* out) noexcept nogil:
    cdef Span name, value
    cdef int more = _next_member(reader, True, &name)
    while more == 1 and _take_value(reader, &value):
        if value.data != NULL and not _add_field(out, name, value):
            return "its header has more than 128 fields"
        more = _next_member(reader, False, &name)
    return <const char*>NULL if more == 0 else <const char*>"extFields in its header is not JSON"


cdef inline bint _take_value(Reader* reader, Span* out) noexcept nogil:
    """Read a string's text, or any other value as it is written. Null gives a NULL span."""
    cdef int first = _peek(reader)
    cdef const uint8_t* start = reader.at
    if first == c'"':
        reader.at += 1
        return _take_string(reader, out)
    if first == c'{' or first == c'[':
        if not _skip_nested(reader):
            return False
    else:
        while reader.at < reader.end and reader.at[0] > 32 and reader.at[0] not in b',}]"':
            reader.at += 1
    out[0] = span(start, reader.at - start)
    if is_word(out[0], "null"):
        out[0] = span(NULL, 0)
    return reader.at > start


cdef bint _skip_nested(Reader* reader) noexcept nogil:
    cdef int depth = 0
    cdef uint8_t character
    cdef Span ignored
    while reader.at < reader.end and depth <= MAX_NESTING:
        character = reader.at[0]
        reader.at += 1
        if character == c'"':
            if not _take_string(reader, &ignored):
                return False
        elif character in b'{[':
            depth += 1
        elif character in b'}]':
            depth -= 1
            if depth == 0:
                return True
    return False


cdef inline bint _take_string(Reader* reader, Span* out) noexcept nogil:
    cdef const uint8_t* at = reader.at
    cdef const uint8_t* end = reader.end
    at = _next_special(at, end)
    if at == end or at[0] != c'"':
        return _take_escaped_string(reader, out)
    out[0] = span(reader.at, at - reader.at)
    reader.at = at + 1
    return True


cdef inline const uint8_t* _next_special(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """Return where the next quote or backslash is, or else `end`."""
    cdef uint64_t word, quotes, slashes, ones = 0x0101010101010101
    # Eight bytes at a time: subtracting 1 from each sets the top bit of one that was 0.
    while end - at >= 8:
        memcpy(&word, at, 8)
        quotes, slashes = word ^ (ones * c'"'), word ^ (ones * c'\\')
        if ((quotes - ones) & ~quotes | (slashes - ones) & ~slashes) & (ones << 7):
            break
        at += 8
    while at < end and at[0] != c'"' and at[0] != c'\\':
        at += 1
    return at


cdef bint _take_escaped_string(Reader* reader, Span* out) noexcept nogil:
    # No escape is shorter than what it stands for, so the scratch space cannot overflow.
    cdef const uint8_t* at = reader.at
    cdef const uint8_t* end = reader.end
    cdef uint8_t* written = reader.scratch
    cdef const char* letters = b'"\\/bfnrt'
    cdef const char* meanings = b'"\\/\b\f\n\r\t'
    cdef const char* letter
    cdef int point, low
    cdef Span plain
    while at < end and at[0] != c'"':
        if at[0] != c'\\':
            plain = span(at, _next_special(at, end) - at)
            written = put_span(written, plain)
            at += plain.size
            continue
        point = _unicode_escape(at, end)
        if point >= 0:
            at += 6
            low = _unicode_escape(at, end) if 0xD800 <= point < 0xDC00 else -1
            if 0xDC00 <= low < 0xE000:
                point = 0x10000 + ((point - 0xD800) << 10) + (low - 0xDC00)
                at += 6
            written = _put_utf8(written, point)
            continue
        letter = <const char*>memchr(letters, at[1], 8) if end - at > 1 else NULL
        if letter == NULL:
            return False
        written[0] = meanings[letter - letters]
        written += 1
        at += 2
    if at == end:
        return False
    out[0] = span(reader.scratch, written - reader.scratch)
    reader.at = at + 1
    reader.scratch = written
    return True


cdef inline int _unicode_escape(const uint8_t* at, const uint8_t* end) noexcept nogil:
    cdef int index, point = 0
    if end - at < 6 or at[0] != c'\\' or at[1] != c'u':
        return -1
    for index in range(2, 6):
        if c'0' <= at[index] <= c'9':
            point = point << 4 | (at[index] - c'0')
        elif c'a' <= at[index] | 32 <= c'f':
            point = point << 4 | ((at[index] | 32) - c'a' + 10)
        else:
            return -1
    return point


cdef inline uint8_t* _put_utf8(uint8_t* at, uint32_t point) noexcept nogil:
    cdef int index, size
    if 0xD800 <= point < 0xE000:
        point = c'?'  # What Java writes for half a surrogate pair.
    if point < 0x80:
        at[0] = point
        return at + 1
    size = 2 if point < 0x800 else 3 if point < 0x10000 else 4
    for index in range(size - 1, 0, -1):
        at[index] = 0x80 | (point & 0x3F)
        point >>= 6
    at[0] = <uint8_t>(0xF00 >> size) | point
    return at + size
