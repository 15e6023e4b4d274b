import pytest
from hypothesis import given
from hypothesis import strategies as st

from envharness.sandbox.frames import MAX_PAYLOAD, Kind, Unpacker, pack

FRAMES = st.tuples(st.sampled_from(Kind), st.integers(0, 2**64 - 1), st.binary())


@given(st.lists(FRAMES), st.integers(1, 40))
def test_frames_survive_any_chunking(frames, size):
    stream, unpacker = b"".join(pack(*frame) for frame in frames), Unpacker()
    chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert [frame for chunk in chunks for frame in unpacker.feed(chunk)] == frames


def test_a_long_payload_is_split():
    data = b"ab" * MAX_PAYLOAD + b"c"
    parts = [part for _, _, part in Unpacker().feed(pack(Kind.DATA, 1, data))]
    assert (len(parts), b"".join(parts)) == (3, data)


@pytest.mark.parametrize("header", [b"\x02" + bytes(8) + b"\xff" * 4, b"\x09" + bytes(12)])
def test_a_corrupt_header_is_refused_at_once(header):
    with pytest.raises(ValueError):
        list(Unpacker().feed(header))
