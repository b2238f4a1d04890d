"""Vectors as int8, in blocks, so that a scan reads few rows and a quarter of the bytes.

Passage `n` has slot `n % 256` of block `n // 256`: a float32 scale, then one byte a dimension.
A scale of zero marks an empty slot.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from memory_pipeline.index.sqlite.database import Database

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

SLOTS = 256
_FIRST_SORTED = 400


def quantize(vector: bytes) -> bytes:
    import numpy as np

    values = np.frombuffer(vector, "<f4")
    scale = np.abs(values).max() / np.float32(127)
    with np.errstate(invalid="ignore"):  # A damaged vector is for parity to report.
        steps = np.rint(values / scale).astype("i1")
    return bytes(scale.astype("<f4").tobytes() + steps.tobytes())


def put(database: Database, passage: int, vector: bytes) -> None:
    slot = quantize(vector)
    number, place = divmod(passage, SLOTS)
    if not database.run("SELECT 1 FROM blocks WHERE number = ?", number):
        database.run("INSERT INTO blocks VALUES (?, zeroblob(?))", number, SLOTS * len(slot))
    database.patch_block(number, place * len(slot), slot)


def clear(database: Database, passage: int) -> None:
    number, place = divmod(passage, SLOTS)
    size = database.value("SELECT length(slots) FROM blocks WHERE number = ?", number) // SLOTS
    database.patch_block(number, place * size, bytes(size))


def ranking(database: Database, query: NDArray[np.float32]) -> Iterator[int]:
    """Every passage that has a vector, nearest to the query first."""
    import numpy as np

    layout = np.dtype([("scale", "<f4"), ("values", "i1", len(query))])
    values = np.empty((SLOTS, len(query)), np.float32)
    numbers, scales, products = [], [], []
    for number, block in database.stream("SELECT number, slots FROM blocks"):
        slots = np.frombuffer(block, layout)
        values[:] = slots["values"]
        numbers.append(number)
        scales.append(slots["scale"].copy())
        products.append(np.vecdot(values, query))  # For `@`, BLAS would wake its threads.
    if not numbers:
        return iter(())
    passages = np.add.outer(np.array(numbers) * SLOTS, np.arange(SLOTS))
    used = np.array(scales) != 0
    return _best_first(passages[used], np.multiply(products, scales)[used])


def _best_first(passages: NDArray[np.int64], scores: NDArray[np.float32]) -> Iterator[int]:
    """Few searches go far down a ranking, so the most of it is sorted only if one does."""
    import numpy as np

    first = min(_FIRST_SORTED, len(scores))
    is_near = scores >= (np.partition(scores, -first)[-first] if first else 0)
    for part in (is_near, ~is_near):
        yield from passages[part][np.argsort(-scores[part], kind="stable")].tolist()


def count_wrong_slots(database: Database) -> int:
    """How many slots differ from the full vectors that they were made from."""
    wrong = 0
    numbers = f"SELECT number FROM blocks UNION SELECT id / {SLOTS} FROM passages WHERE NOT pending"
    for (number,) in database.run(numbers):
        block = database.value("SELECT slots FROM blocks WHERE number = ?", number) or b""
        size = len(block) // SLOTS
        rows = database.run(
            f"""SELECT id % {SLOTS}, vector FROM passages JOIN vectors USING (key)
            WHERE id BETWEEN ? AND ? AND NOT pending""",
            number * SLOTS,
            (number + 1) * SLOTS - 1,
        )
        expected = {place: quantize(vector) for place, vector in rows}
        for place in range(SLOTS):
            wrong += block[place * size : (place + 1) * size] != expected.get(place, bytes(size))
    return wrong
