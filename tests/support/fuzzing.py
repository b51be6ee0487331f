"""Seeded damage to files. LAYERDIFF_FUZZ sets how many rounds a test has."""

import os

ROUNDS = int(os.getenv("LAYERDIFF_FUZZ", 150))


def mutated_bytes(content, draw):
    data = bytearray(content)
    for _ in range(draw.choice([1, 1, 2, 5])):
        at = draw.randrange(len(data) or 1)
        data[at : at + draw.choice([0, 1, 1, 1, 4, len(data)])] = draw.randbytes(
            draw.choice([0, 1, 1, 1, 4])
        )
    return bytes(data)
