"""The protocol's primitive types. None stands for null."""

import struct
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def boolean(value: bool) -> bytes:
    return struct.pack(">?", value)


def int32(value: int) -> bytes:
    return struct.pack(">i", value)


def int64(value: int) -> bytes:
    return struct.pack(">q", value)


def buffer(value: bytes | None) -> bytes:
    return int32(-1) if value is None else int32(len(value)) + value


def string(value: str | None) -> bytes:
    return buffer(None if value is None else value.encode())


def vector(item: Callable[[T], bytes], items: Sequence[T] | None) -> bytes:
    return int32(-1) if items is None else int32(len(items)) + b"".join(map(item, items))


class MalformedError(Exception):
    """The server sent something that the protocol does not allow."""


class Reader:
    def __init__(self, frame: bytes) -> None:
        self._frame = frame
        self._offset = 0

    @property
    def exhausted(self) -> bool:
        return self._offset == len(self._frame)

    def finish(self) -> None:
        if not self.exhausted:
            raise MalformedError(f"bytes left over from {self._offset} on in {self._frame!r}")

    def _take(self, count: int) -> bytes:
        if not 0 <= count <= len(self._frame) - self._offset:
            raise MalformedError(f"no {count} bytes at {self._offset} in {self._frame!r}")
        self._offset += count
        return self._frame[self._offset - count : self._offset]

    def boolean(self) -> bool:
        return self._take(1) != b"\0"

    def int32(self) -> int:
        return int.from_bytes(self._take(4), signed=True)

    def int64(self) -> int:
        return int.from_bytes(self._take(8), signed=True)

    def buffer(self) -> bytes | None:
        length = self.int32()
        return None if length == -1 else self._take(length)

    def string(self) -> str | None:
        value = self.buffer()
        return None if value is None else value.decode()

    def vector(self, item: Callable[["Reader"], T]) -> list[T]:
        count = self.int32()
        if count < 0:
            raise MalformedError(f"a null list in {self._frame!r}")
        return [item(self) for _ in range(count)]
