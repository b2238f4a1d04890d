"""Each step of each operation fails in turn, and the power is cut before each.

Of the operations of `Memory`, only a sample is tried. `EXHAUSTIVE=1` tries all, and takes minutes.
"""

import os
import re
from contextlib import contextmanager, nullcontext
from itertools import cycle, groupby, product

import pytest

from memory_pipeline import StoreError
from memory_pipeline.domain.errors import disk_faults
from tests.faults import sqlite_vfs
from tests.faults.disk import dies, fails, fills
from tests.faults.operations import OF_BLOBS, OF_MEMORY, OF_THE_LOG
from tests.faults.power_loss import image_of, restore
from tests.support.index_servers import skip_or_fail

EXHAUSTIVE = bool(os.environ.get("EXHAUSTIVE"))
FAULTS = (fails, fills, dies)
SCRATCH = re.compile(r"/work/|/draft\.|\.tmp$|lock$|-shm$")


class Trial:
    """An operation, the files that it starts from, and what it does when nothing goes wrong."""

    def __init__(self, disk, operation):
        self.operation, self._top, self._states = operation, disk.top, {}
        self.is_sampled = isinstance(operation, OF_MEMORY) and not EXHAUSTIVE
        operation.prepare()
        self.start = image_of(disk.top)
        before = operation.state()
        restore(self.start, disk.top)
        with disk.stepping(lambda step: None):
            operation.run()
        self._steps, self.after = disk.steps, operation.state()
        self.possible = [before, *operation.partial, self.after]

    def steps(self):
        """Of the writes to one file in a row, such as an index's pages, the sample has one."""
        if not self.is_sampled:
            return self._steps
        rows = (list(row) for _, row in groupby(self._steps, lambda step: step[1:]))
        return [row[len(row) // 2] for row in rows][:: -self.operation.stride]

    def faults(self):
        """A step of the sample meets one fault of the three."""
        if self.is_sampled:
            return list(zip(self.steps(), cycle(FAULTS)))
        return list(product(self.steps(), FAULTS))

    def state_of(self, image):
        if (gist := self.gist(image)) not in self._states:
            restore(image, self._top)
            self._states[gist] = self.operation.state()
        return self._states[gist]

    def gist(self, image):
        """Of the images that differ only in scratch files, the sample has one."""
        return tuple(f for f in image.items() if not (self.is_sampled and SCRATCH.search(f[0])))


@pytest.fixture(params=[*OF_THE_LOG, *OF_BLOBS, *OF_MEMORY], ids=lambda kind: kind.__name__)
def trial(request, disk):
    if not sqlite_vfs.IS_REACHABLE and request.param in OF_MEMORY:
        skip_or_fail("needs a Python that exposes SQLite's C functions")
    return Trial(disk, request.param(disk.top))


@contextmanager
def noting(case):
    try:
        yield
    except Exception as error:
        error.add_note(case)
        raise


def refusal_of(operation):
    """A fault must come as Poimen's own error. The log alone leaves that to its callers."""
    try:
        with disk_faults() if isinstance(operation, OF_THE_LOG) else nullcontext():
            operation.run()
    except StoreError as error:
        return str(error)
    return None


def test_after_a_fault_at_any_step_the_next_try_works_and_outlasts_a_power_cut(disk, trial):
    operation = trial.operation
    for step, fault in trial.faults():
        restore(trial.start, disk.top)
        with noting(f"The disk {fault.__name__} at {step}"):
            with disk.watched():
                with disk.stepping(fault(step.number)):
                    refusal = refusal_of(operation)
                left = image_of(disk.top)
                if refusal:
                    assert "free space" in refusal
                    operation.run()
                synced = disk.platter.synced()
            assert trial.state_of(left) in (trial.possible if refusal else [trial.after])
            assert trial.state_of(synced) == trial.after
    print(len(trial.faults()), "faults")


def test_a_power_cut_at_any_step_leaves_all_of_a_write_or_none(disk, trial):
    chosen, cuts = {step.number for step in trial.steps()}, {}

    def cut(when, allowed):
        cuts.update({trial.gist(image): (image, when, allowed) for image in disk.platter.images()})

    def before_step(step):
        disk.platter.observe()
        if step.number in chosen:
            cut(step, trial.possible)

    restore(trial.start, disk.top)
    with disk.watched(), disk.stepping(before_step):
        trial.operation.run()
        cut("the end", [trial.after])
    for image, when, allowed in cuts.values():
        restore(image, disk.top)
        with noting(f"The power is cut at {when}"):
            assert trial.operation.state() in allowed
            if not trial.is_sampled:
                trial.operation.run()
                assert trial.operation.state() == trial.after
    print(len(cuts), "power cuts")
