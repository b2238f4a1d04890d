"""Vectors as int8, in blocks, so that a scan reads few rows and a quarter of the bytes.

Passage `n` has slot `n % 256` of block `n // 256`: a float32 scale, then one byte a dimension.
A scale of zero marks an empty slot.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from memory_pipeline.index.sqlite.database import Database

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

SLOTS = 256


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


def ranking(database: Database, query: NDArray[np.float32]) -> NDArray[np.int64]:
    """Every passage that has a vector, nearest to the query first."""
    import numpy as np

    layout = np.dtype([("scale", "<f4"), ("values", "i1", len(query))])
    passages, scores = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
    for number, block in database.stream("SELECT number, slots FROM blocks"):
        slots = np.frombuffer(block, layout)
        used = np.flatnonzero(slots["scale"])
        passages.append(used + number * SLOTS)
        scores.append(((slots["values"].astype(np.float32) @ query) * slots["scale"])[used])
    return np.concatenate(passages)[np.argsort(-np.concatenate(scores), kind="stable")]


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
