"""Mutations for memory, in which a pointer is worth more than any change of a byte."""

import random

import atheris

_EDGES = [
    *(0, 1, 8),
    *(2**bits + step for bits in (8, 16, 20, 31, 32, 47, 63) for step in (-1, 0)),
    *(2**64 - step for step in (1, 8, 64, 4096)),
]


def mutate(data: bytes, most: int, seed: int) -> bytes:
    choices = random.Random(seed)
    if len(data) < 8 or choices.random() < 0.2:
        return atheris.Mutate(data, most)
    content = bytearray(data)
    words = memoryview(content)[: len(data) // 8 * 8].cast("Q")
    for _ in range(choices.choice((1, 1, 2, 4, 16))):
        # Zeros are mostly padding.
        tries = (choices.randrange(len(words)) for _ in range(4))
        at = next((i for i in tries if words[i]), choices.randrange(len(words)))
        options = (
            choices.choice(words),
            words[min(max(at + choices.randint(-16, 16), 0), len(words) - 1)],
            choices.choice(_EDGES),
            words[at] + choices.choice((-64, -8, -1, 1, 8, 64)),
            words[at] ^ 1 << choices.randrange(64),
        )
        words[at] = choices.choice(options) % 2**64
    return bytes(content)
