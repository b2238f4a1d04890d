"""Fail each file system step of each operation in turn, and cut the power before each step.

For `Memory` operations only a sample of steps is tried. `EXHAUSTIVE=1` tries all, in minutes.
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
from tests.faults.operations import (
    BLOB_OPERATIONS,
    LOG_OPERATIONS,
    MEMORY_OPERATIONS,
    Add,
    Append,
    PutBlob,
    Seal,
)
from tests.faults.power_loss import image_of, restore
from tests.support.index_servers import skip_or_fail

EXHAUSTIVE = bool(os.environ.get("EXHAUSTIVE"))
QUICK = (Append, Seal, PutBlob, Add)
FAULTS = (fails, fills, dies)
SCRATCH = re.compile(r"/work/|/draft\.|\.tmp$|lock$|-shm$")


class Trial:
    """An operation with its initial files, and its steps and result when nothing fails."""

    def __init__(self, disk, operation):
        self.operation, self._top, self._states = operation, disk.top, {}
        self.is_sampled = isinstance(operation, MEMORY_OPERATIONS) and not EXHAUSTIVE
        operation.prepare()
        self.start = image_of(disk.top)
        before = operation.state()
        restore(self.start, disk.top)
        with disk.stepping(lambda step: None):
            operation.run()
        self._steps, self.after = disk.steps, operation.state()
        self.possible = [before, *operation.partial, self.after]

    def steps(self):
        """Return the steps to try. A sample takes one of each series of writes to a file."""
        if not self.is_sampled:
            return self._steps
        rows = (list(row) for _, row in groupby(self._steps, lambda step: step[1:]))
        return [row[len(row) // 2] for row in rows][:: -self.operation.stride]

    def faults(self):
        """Return the (step, fault) pairs to try. A sample gives each step only one fault."""
        if self.is_sampled:
            return list(zip(self.steps(), cycle(FAULTS)))
        return list(product(self.steps(), FAULTS))

    def state_of(self, image):
        if (fingerprint := self.fingerprint(image)) not in self._states:
            restore(image, self._top)
            self._states[fingerprint] = self.operation.state()
        return self._states[fingerprint]

    def fingerprint(self, image):
        """Return a key for an image. When sampling, scratch files are ignored."""
        return tuple(f for f in image.items() if not (self.is_sampled and SCRATCH.search(f[0])))


@pytest.fixture(
    params=[
        pytest.param(kind, id=kind.__name__, marks=() if kind in QUICK else pytest.mark.slow)
        for kind in (*LOG_OPERATIONS, *BLOB_OPERATIONS, *MEMORY_OPERATIONS)
    ]
)
def trial(request, disk):
    if not sqlite_vfs.IS_REACHABLE and request.param in MEMORY_OPERATIONS:
        skip_or_fail("needs a Python that exposes SQLite's C functions")
    return Trial(disk, request.param(disk.top))


@contextmanager
def annotated(case):
    try:
        yield
    except Exception as error:
        error.add_note(case)
        raise


def error_of(operation):
    """Run an operation, and return the message of its `StoreError`, if it raises one.

    The log raises `OSError` and leaves the conversion to its callers, so that is done here.
    """
    try:
        with disk_faults() if isinstance(operation, LOG_OPERATIONS) else nullcontext():
            operation.run()
    except StoreError as error:
        return str(error)
    return None


def test_after_a_fault_at_any_step_the_next_try_works_and_outlasts_a_power_cut(disk, trial):
    operation = trial.operation
    for step, fault in trial.faults():
        restore(trial.start, disk.top)
        with annotated(f"The disk {fault.__name__} at {step}"):
            with disk.watched():
                with disk.stepping(fault(step.number)):
                    refusal = error_of(operation)
                left = image_of(disk.top)
                if refusal:
                    assert "free space" in refusal
                    operation.run()
                synced = disk.durable.synced()
            assert trial.state_of(left) in (trial.possible if refusal else [trial.after])
            assert trial.state_of(synced) == trial.after
    print(len(trial.faults()), "faults")


def test_a_power_cut_at_any_step_leaves_all_of_a_write_or_none(disk, trial):
    chosen, cuts = {step.number for step in trial.steps()}, {}

    def cut(when, allowed):
        cuts.update(
            {trial.fingerprint(image): (image, when, allowed) for image in disk.durable.images()}
        )

    def before_step(step):
        disk.durable.observe()
        if step.number in chosen:
            cut(step, trial.possible)

    restore(trial.start, disk.top)
    with disk.watched(), disk.stepping(before_step):
        trial.operation.run()
        cut("the end", [trial.after])
    for image, when, allowed in cuts.values():
        restore(image, disk.top)
        with annotated(f"The power is cut at {when}"):
            assert trial.operation.state() in allowed
            if not trial.is_sampled:
                trial.operation.run()
                assert trial.operation.state() == trial.after
    print(len(cuts), "power cuts")
