"""CUDA's error codes, and the ways in which a call can end."""

from __future__ import annotations

from enum import IntEnum


class Code(IntEnum):
    """Each is named as in CUDA, less `cudaError`."""

    InvalidValue = 1
    MemoryAllocation = 2
    InvalidConfiguration = 9
    InvalidPitchValue = 12
    InvalidSymbol = 13
    InvalidChannelDescriptor = 20
    InvalidMemcpyDirection = 21
    InvalidDevice = 101
    InvalidResourceHandle = 400
    IllegalState = 401
    IllegalAddress = 700
    Assert = 710
    HostMemoryAlreadyRegistered = 712
    HostMemoryNotRegistered = 713
    MisalignedAddress = 716
    LaunchFailure = 719
    CooperativeLaunchTooLarge = 720
    StreamCaptureUnsupported = 900
    StreamCaptureInvalidated = 901


class Failed(Exception):
    """The call returns `code`. `why` becomes a note, unless a finding has said it."""

    def __init__(self, code: int, why: str = "") -> None:
        super().__init__(why)
        self.code, self.why = code, why


class Stopped(Exception):
    """The program cannot go on, and ends with `status`. A finding has said why."""

    def __init__(self, status: int = 1) -> None:
        self.status = status
