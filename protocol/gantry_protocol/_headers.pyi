# Only compiled modules call this one, through _headers.pxd.
