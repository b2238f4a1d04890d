"""Pass SQLite's own writes and syncs through Python, by wrapping its default VFS."""

import _sqlite3
import ctypes
import errno
import os
import sqlite3
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_int64, c_void_p

_Open = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_int, c_void_p)
_Write = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_int64)
_Truncate = CFUNCTYPE(c_int, c_void_p, c_int64)
_Sync = CFUNCTYPE(c_int, c_void_p, c_int)


class _Vfs(Structure):
    """`sqlite3_vfs`, version 3."""

    _fields_ = (
        *(("sizes", c_int * 3), ("next", c_void_p), ("name", c_char_p), ("data", c_void_p)),
        *(("open", c_void_p), ("others", c_void_p * 15)),
    )


class _Methods(Structure):
    """`sqlite3_io_methods`, version 3."""

    _fields_ = (
        *(("version", c_int), ("close", c_void_p), ("read", c_void_p)),
        *(("write", _Write), ("truncate", _Truncate), ("sync", _Sync), ("others", c_void_p * 13)),
    )


_library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
IS_REACHABLE = hasattr(_library, "sqlite3_vfs_find")
"""A Python that links SQLite statically may not export SQLite's C functions."""

_kept_alive = []


@contextmanager
def intercepted(on_write, on_sync):
    """Call `on_write(path)` before each write, and `on_sync(path)` in place of each sync.

    Either may raise `OSError`, which SQLite gets as its own code.
    """
    _library.sqlite3_vfs_find.restype = POINTER(_Vfs)
    real = _library.sqlite3_vfs_find(None).contents
    paths, tables = {}, {}

    def guarded(hook, method):
        def call(file, *arguments):
            try:
                hook(paths[file])
            except OSError as error:
                is_full = error.errno == errno.ENOSPC
                return sqlite3.SQLITE_FULL if is_full else sqlite3.SQLITE_IOERR
            return method(file, *arguments)

        return call

    def wrapped(address):
        methods = _Methods.from_address(address)
        copy = _Methods.from_buffer_copy(methods)
        copy.write = _Write(guarded(on_write, methods.write))
        copy.truncate = _Truncate(guarded(on_write, methods.truncate))
        copy.sync = _Sync(guarded(on_sync, lambda *_: sqlite3.SQLITE_OK))
        return copy

    @_Open
    def open_file(_, name, file, flags, flags_out):
        status = _Open(real.open)(byref(real), name, file, flags, flags_out)
        if status == sqlite3.SQLITE_OK and name:
            paths[file], methods = os.fsdecode(ctypes.string_at(name)), c_void_p.from_address(file)
            if methods.value not in tables:
                tables[methods.value] = wrapped(methods.value)
            methods.value = ctypes.addressof(tables[methods.value])
        return status

    vfs = _Vfs.from_buffer_copy(real)
    vfs.name, vfs.open = b"intercepted", ctypes.cast(open_file, c_void_p)
    _kept_alive.append((vfs, open_file))  # A connection may be closed after the block.
    _library.sqlite3_vfs_register(byref(vfs), 1)
    try:
        yield
    finally:
        _library.sqlite3_vfs_unregister(byref(vfs))
        _library.sqlite3_vfs_register(byref(real), 1)
