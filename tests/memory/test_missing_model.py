import pytest

from memory_pipeline import Memory, ModelUnavailableError
from memory_pipeline.memory.ingest.vectors import MAX_INLINE_EMBEDS
from tests.support import closed_port, mem, texts, write


@pytest.mark.slow
def test_without_the_hub_learning_and_search_go_on_and_then_catch_up(notes, tmp_path):
    offline = {
        "HF_HUB_CACHE": str(tmp_path / "empty"),
        "HF_ENDPOINT": f"http://127.0.0.1:{closed_port()}",
    }
    write(notes, {"a.md": "The automobile needs petrol.", "b.md": "Bananas are yellow."})
    learned = mem("learn", notes, env=offline)
    assert learned["added"] == 2
    assert "cannot be loaded" in learned["degraded"][0]
    answer = mem("query", "petrol", env=offline)
    assert [hit["semantic"] for hit in answer["results"]] == [None]
    assert "cannot be loaded" in answer["degraded"][0]
    assert mem("status")["pending"] == 2
    answer = mem("query", "car fuel")
    assert (answer["results"][0]["text"], answer["degraded"]) == (
        "The automobile needs petrol.",
        [],
    )
    assert mem("learn", notes)["added"] == 0


def test_a_query_embeds_a_bounded_number_of_pending_passages(memory, embedder):
    embedder.available = False
    assert memory.add_many([{"text": f"Fact {n}."} for n in range(MAX_INLINE_EMBEDS + 5)])[
        0
    ].degraded
    embedder.available = True
    hits = memory.query("fact 0")
    assert len(embedder.embedded) == 1 + MAX_INLINE_EMBEDS
    assert "by words alone: 5." in hits.degraded[0]
    assert memory.query("fact", mode="lexical").degraded == hits.degraded
    assert "Fact 0." in texts(hits)
    assert memory.query("fact").degraded == []


def test_chunks_cut_without_the_tokenizer_fit_the_window(memory, embedder, model, notes):
    embedder.available = False
    write(notes, {"a.md": "Call parse_args(argv[1:]) on 0x7f3a, then 端口. " * 100})
    chunks = memory.learn(notes, dry_run=True).chunks
    assert 100 < max(model.count_tokens(chunk.text) for chunk in chunks) <= model.window()


def test_a_rebuild_without_the_model_keeps_every_vector_that_there_is(memory, embedder):
    memory.add("Embedded.")
    embedder.available = False
    memory.add("Pending.")
    report = memory.rebuild()
    assert (report.swapped, len(report.degraded), memory.status().pending) == (True, 1, 1)


def test_a_working_model_is_not_given_up_for_a_missing_one(memory, embedder, model):
    memory.add("Embedded.")
    embedder.name, embedder.available = "missing", False
    with pytest.raises(ModelUnavailableError, match="left as it is"):
        memory.rebuild()
    with Memory(project="shop", embedder=model) as unchanged:
        assert unchanged.query("embedded")[0].semantic > 0.5
