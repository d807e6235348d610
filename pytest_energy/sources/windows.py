"""The few calls into Windows that Python lacks: job objects, and control codes for devices."""

import ctypes
import struct
import sys
from typing import NamedTuple

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = ctypes.c_void_p
_kernel.CreateFileW.restype = ctypes.c_void_p

_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_BREAKAWAY_OK, _KILL_ON_CLOSE = 0x800, 0x2000
_SET_QUOTA_AND_TERMINATE = 0x101
_GENERIC_READ, _SHARE_READ_AND_WRITE, _OPEN_EXISTING = 0x80000000, 3, 3
_LIMITS_BYTES = 144 if ctypes.sizeof(ctypes.c_void_p) == 8 else 112


def _checked(result: int | None) -> int:
    if not result or result == ctypes.c_void_p(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class Account(NamedTuple):
    """What the processes of a job have used, and how many were started and still live."""

    cpu_seconds: float
    """Of all the job's processes, living or ended."""
    started: int
    living: int


class Job:
    """A set of processes, which all that they start joins too. Raises OSError."""

    def __init__(self, ends_with_us: bool = False) -> None:
        self._handle = ctypes.c_void_p(_checked(_kernel.CreateJobObjectW(None, None)))
        # A program that asks to leave its job would otherwise fail to start.
        flags = _BREAKAWAY_OK | _KILL_ON_CLOSE * ends_with_us
        limits = struct.pack("<16xI", flags).ljust(_LIMITS_BYTES, b"\0")
        _checked(
            _kernel.SetInformationJobObject(self._handle, _EXTENDED_LIMITS, limits, len(limits))
        )

    def add(self, pid: int) -> None:
        process = ctypes.c_void_p(_checked(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, 0, pid)))
        try:
            _checked(_kernel.AssignProcessToJobObject(self._handle, process))
        finally:
            _kernel.CloseHandle(process)

    def account(self) -> Account:
        data = ctypes.create_string_buffer(48)
        _checked(_kernel.QueryInformationJobObject(self._handle, _ACCOUNTING, data, 48, None))
        user, kernel, started, living = struct.unpack("<qq20xII4x", data.raw)
        return Account((user + kernel) / 1e7, started, living)

    def end(self) -> None:
        """Kill all its processes."""
        _kernel.TerminateJobObject(self._handle, 1)
        _kernel.CloseHandle(self._handle)


def device_paths(interface: bytes) -> list[str]:
    """Of the devices that are present and offer the interface with this GUID."""
    manager, length = ctypes.WinDLL("cfgmgr32"), ctypes.c_ulong()
    if manager.CM_Get_Device_Interface_List_SizeW(ctypes.byref(length), interface, None, 0):
        return []
    paths = ctypes.create_unicode_buffer(length.value)
    if manager.CM_Get_Device_Interface_ListW(interface, None, paths, length, 0):
        return []
    return [path for path in "".join(paths[:]).split("\0") if path]


class DeviceFile:
    """An open Windows device, to which control codes are sent."""

    def __init__(self, path: str) -> None:
        access = ctypes.c_uint32(_GENERIC_READ)
        handle = _kernel.CreateFileW(
            path, access, _SHARE_READ_AND_WRITE, None, _OPEN_EXISTING, 0, None
        )
        self._handle = ctypes.c_void_p(_checked(handle))

    def ask(self, code: int, size: int) -> bytes:
        data, length = ctypes.create_string_buffer(size), ctypes.c_uint32()
        _checked(
            _kernel.DeviceIoControl(
                self._handle, code, None, 0, data, size, ctypes.byref(length), None
            )
        )
        return data.raw[: length.value]

    def close(self) -> None:
        _kernel.CloseHandle(self._handle)
