"""Seeded damage to the bytes of a file, for the tests of parsers."""

import random


def mutations(data, count, seed=0, alphabet=b"\0\1\2\5\x0e\x0f\x7f\x80\xff"):
    """Copies of `data` with a few bytes changed, put in or taken out."""
    rng = random.Random(seed)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(changed))
            removed, added = rng.choice([(1, 1)] * 6 + [(0, 1), (1, 0)])
            changed[at : at + removed] = rng.choices(alphabet, k=added)
        yield bytes(changed)
