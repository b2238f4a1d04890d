"""Compare `Memory` with a simple model over random edits, learning, forgetting and rebuilds."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from benchmarks.hash_embedder import HashEmbedder
from memory_pipeline import Memory
from tests.faults.power_loss import restore

# Few of each, so that files share sections, edits go back, and what was forgotten comes again.
SECTIONS = [f"# {word}\n\nThe {word} fact." for word in ("red", "green", "blue")]
ERRORS = [f"ModuleNotFoundError: No module named '{name}'" for name in ("yaml", "numpy")]

names = st.sampled_from(["a.md", "b.md", "c.md"])
contents = st.lists(st.sampled_from(SECTIONS), min_size=1, unique=True)


class Model:
    """The expected contents of `Memory`, computed without any of its code."""

    def __init__(self):
        self.learned, self.lessons, self.forgotten = {}, set(), set()

    def sources_by_section(self):
        sources = {}
        for name, sections in sorted(self.learned.items()):
            for section in set(sections) - self.forgotten:
                sources.setdefault(section, []).append(name)
        return sources

    def fixes(self, error):
        return sorted(fix for its, fix in self.lessons - self.forgotten if its == error)


class Machine(RuleBasedStateMachine):
    def __init__(self, disk):
        super().__init__()
        restore({}, disk.top)
        self.disk, self.model, self.files, self.ids = disk, Model(), {}, {}
        self.notes = Path(tempfile.mkdtemp(dir=disk.top.parent))
        self.memory = Memory(disk.top / "home", "shop", embedder=HashEmbedder())

    def teardown(self):
        self.memory.close()

    @initialize(files=st.dictionaries(names, contents, min_size=2))
    def begin(self, files):
        for name, sections in files.items():
            self.edit(name, sections, then_learn=False)
        self.learn()

    @rule(name=names, sections=contents, then_learn=st.booleans())
    def edit(self, name, sections, then_learn):
        self.files[name] = sections
        (self.notes / name).write_text("\n\n".join(sections))
        if then_learn:
            self.memory.learn(self.notes / name)
            self.model.learned[name] = sections

    @precondition(lambda self: len(self.files) > 1)
    @rule(data=st.data(), then_learn=st.booleans())
    def delete(self, data, then_learn):
        del self.files[name := data.draw(st.sampled_from(sorted(self.files)))]
        (self.notes / name).unlink()
        if then_learn:
            self.learn()

    @rule()
    def learn(self):
        self.memory.learn(self.notes)
        self.model.learned = dict(self.files)

    @rule(error=st.sampled_from(ERRORS), fix=st.sampled_from(["Install it.", "Pin it."]))
    def teach(self, error, fix):
        self.ids[error, fix] = self.memory.teach(error, fix).id
        self.model.lessons.add((error, fix))

    @rule(data=st.data())
    def forget(self, data):
        what = data.draw(st.sampled_from(sorted(self.ids, key=str)))
        self.memory.forget(self.ids[what])
        self.model.forgotten.add(what)

    @precondition(lambda self: self.model.forgotten)
    @rule(data=st.data())
    def undo_forgetting(self, data):
        what = data.draw(st.sampled_from(sorted(self.model.forgotten, key=str)))
        self.memory.forget(self.ids[what], undo=True)
        self.model.forgotten.remove(what)

    @rule()
    def rebuild(self):
        report = self.memory.rebuild()
        assert (report.swapped, report.drift.ok) == (True, True)

    @rule(folder=st.sampled_from(["index", "snapshots"]))
    def lose_what_is_derived(self, folder):
        self.memory.close()
        shutil.rmtree(self.disk.top / "home" / folder, ignore_errors=True)

    @invariant()
    def search_finds_what_the_model_has(self):
        hits = [hit for hit in self.memory.query("fact", limit=50) if "lesson" not in hit.tags]
        found = [(hit.text, sorted(Path(source).name for source in hit.sources)) for hit in hits]
        assert sorted(found) == sorted(self.model.sources_by_section().items())
        self.ids |= {hit.text: hit.id for hit in hits}

    @invariant()
    def lookup_finds_what_the_model_has(self):
        for error in ERRORS:
            exact = (match for match in self.memory.lookup(error) if match.match == "exact")
            assert sorted(match.fix for match in exact) == self.model.fixes(error)

    @invariant()
    def the_index_matches_the_log(self):
        assert self.memory.verify().problems == []


@pytest.mark.slow
def test_memory_does_what_the_model_does(disk):
    chosen = settings(
        max_examples=200 if os.environ.get("EXHAUSTIVE") else 10,
        stateful_step_count=20,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(disk), settings=chosen)
