from mmap import mmap

def set_locked(memory: mmap, locked: bool) -> None:
    """Call mlock or munlock, without the GIL. Raises OSError."""
