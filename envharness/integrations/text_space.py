"""A Gymnasium space for any text, which also works in an async vector env's shared memory."""

import ctypes
import multiprocessing
import string
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium.vector import utils

from envharness.core.errors import InputError

MAX_SHARED_BYTES = 1 << 20


class AnyText(gymnasium.spaces.Text):
    """Samples short printable strings, but holds every string. `Text` holds only its charset."""

    def __init__(self) -> None:
        super().__init__(max_length=32, min_length=0, charset=string.ascii_lowercase + " ")

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    @property
    def is_np_flattenable(self) -> bool:
        return False


class _SharedTexts(Sequence[str]):
    """Gymnasium reads shared memory once, and then copies what it got, so this is a live view."""

    def __init__(self, count: int, context: Any) -> None:
        self._lengths = context.RawArray(ctypes.c_int, count)
        self._buffers = [context.RawArray(ctypes.c_char, MAX_SHARED_BYTES) for _ in range(count)]

    def write(self, index: int, text: str) -> None:
        data = text.encode(errors="surrogatepass")
        if len(data) > MAX_SHARED_BYTES:
            raise InputError(
                f"An observation is over the {MAX_SHARED_BYTES:,} bytes that fit in shared memory. "
                'Pass vector_kwargs={"shared_memory": False} to make_vec.'
            )
        self._buffers[index][: len(data)] = data
        self._lengths[index] = len(data)

    def __len__(self) -> int:
        return len(self._buffers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        return self._buffers[index][: self._lengths[index]].decode(errors="surrogatepass")

    def __deepcopy__(self, memo: dict[int, Any]) -> tuple[str, ...]:
        return tuple(self)


@utils.create_shared_memory.register(AnyText)
def _create(space: AnyText, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return _SharedTexts(n, ctx)


@utils.read_from_shared_memory.register(AnyText)
def _read(space: AnyText, shared_memory: _SharedTexts, n: int = 1) -> Any:
    return shared_memory


@utils.write_to_shared_memory.register(AnyText)
def _write(space: AnyText, index: int, value: str, shared_memory: _SharedTexts) -> None:
    shared_memory.write(index, value)
