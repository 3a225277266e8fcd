"""Random numbers from a seed that may be a number or text, such as a commit hash."""

import hashlib

import numpy as np

Seed = int | str


def make_rng(seed: Seed) -> np.random.Generator:
    """Return the same stream for the same seed. `7` and `"7"` are the same seed."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256(str(seed).encode()).digest()))
