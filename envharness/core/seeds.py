"""Seeds that are the same in every process and Python version."""

import hashlib


def derive_seed(*parts: object) -> int:
    """A 31-bit seed, so that any random number generator accepts it."""
    digest = hashlib.blake2b("\x1f".join(map(str, parts)).encode(errors="replace"), digest_size=4)
    return int.from_bytes(digest.digest()) >> 1
