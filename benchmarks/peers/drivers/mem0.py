"""mem0 without its LLM, on local Qdrant, with fastembed for vectors and for BM25."""

from mem0 import Memory

from benchmarks.peers.drivers import Notes

USER = "benchmark"
UNUSED_LLM = {"api_key": "unused", "openai_base_url": "http://127.0.0.1:9"}


class Store:
    def __init__(self, folder: str) -> None:
        model = {"model": "sentence-transformers/all-MiniLM-L6-v2"}
        qdrant = {"path": f"{folder}/qdrant", "on_disk": True, "embedding_model_dims": 384}
        self._memory = Memory.from_config(
            {
                "llm": {"provider": "openai", "config": UNUSED_LLM},
                "embedder": {"provider": "fastembed", "config": model},
                "vector_store": {"provider": "qdrant", "config": qdrant},
                "history_db_path": f"{folder}/history.db",
            }
        )
        # Without its files, mem0 would only warn, and go on by vectors alone.
        assert self._memory.vector_store._get_bm25_encoder(), "mem0 has no BM25."

    def add(self, notes: Notes, vectors: list[list[float]] | None) -> None:
        if vectors:
            given = dict(zip(notes.values(), vectors, strict=True))
            self._memory.embedding_model.embed = lambda text, _: given[text]
        # A list of messages is mem0's batch, and `name` is all that each can carry of its own.
        messages = [{"role": "user", "name": name, "content": text} for name, text in notes.items()]
        self._memory.add(messages, user_id=USER, infer=False)

    def search(self, text: str, limit: int) -> list[str]:
        found = self._memory.search(text, filters={"user_id": USER}, top_k=limit)
        return [hit["actor_id"] for hit in found["results"]]
