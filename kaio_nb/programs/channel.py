"""Our end of the socket to a program's runtime library. library/channel.cpp is the other.

A request is one line of JSON: the call's name, the thread, its backtrace, what the types of a
copy's arguments say, and the arguments. The library then obeys commands of four words, until one
gives it the result.
"""

from __future__ import annotations

import json
import socket
import struct
from enum import IntEnum, auto
from typing import Any

from kaio_nb.backends.protocol import Bytes

_COMMAND = struct.Struct("4Q")
NONE = 2**64 - 1


class Command(IntEnum):
    RETURN = 0
    READ = auto()
    WRITE = auto()
    MAP = auto()
    UNMAP = auto()
    PROTECT = auto()
    CALL = auto()
    PRINT = auto()
    MEASURE = auto()
    EXIT = auto()


class BadAddress(Exception):
    """The program has no such memory."""

    def __init__(self, address: int) -> None:
        self.address = address


class Channel:
    """Every method raises ConnectionError once the program has ended."""

    def __init__(self, end: socket.socket) -> None:
        self._socket, self._reader = end, end.makefile("rb")

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def request(self) -> Any:
        """None says that a callback has returned."""
        if not (line := self._reader.readline()).endswith(b"\n"):
            raise ConnectionError
        return json.loads(line)

    def send(self, command: Command, a: int = 0, b: int = 0, c: int = 0) -> None:
        self._socket.sendall(_COMMAND.pack(command, a, b, c))

    def ask(self, command: Command, a: int = 0, b: int = 0, c: int = 0) -> int:
        self.send(command, a, b, c)
        return self._answer()

    def read(self, address: int, out: Bytes) -> None:
        self.send(Command.READ, address, out.size)
        self._reader.readinto(out.data)
        if not self._answer():
            raise BadAddress(address)

    def write(self, address: int, data: Bytes) -> None:
        self.send(Command.WRITE, address, data.size)
        self._socket.sendall(data.data)
        if not self._answer():
            raise BadAddress(address)

    def print(self, text: str, file: int = 1) -> None:
        """Through the program's own buffer, so that it keeps its place among the host's lines."""
        data = text.encode(errors="replace")
        self._socket.sendall(_COMMAND.pack(Command.PRINT, file, len(data), 0) + data)

    def _answer(self) -> int:
        if len(word := self._reader.read(8)) < 8:
            raise ConnectionError
        return int.from_bytes(word, "little")
