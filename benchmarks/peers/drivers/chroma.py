"""Chroma's embedded, persistent client."""

import chromadb
from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

from benchmarks.peers.drivers import Notes


class Store:
    def __init__(self, folder: str) -> None:
        client = chromadb.PersistentClient(folder)
        self._batch = client.get_max_batch_size()
        # The default function is this one too, but it loads the model anew for every call.
        model = ONNXMiniLM_L6_V2()
        self._collection = client.get_or_create_collection("notes", embedding_function=model)

    def add(self, notes: Notes, vectors: list[list[float]] | None) -> None:
        sources, texts = list(notes), list(notes.values())
        for start in range(0, len(notes), self._batch):
            batch = slice(start, start + self._batch)
            self._collection.add(
                ids=sources[batch], documents=texts[batch], embeddings=vectors and vectors[batch]
            )

    def search(self, text: str, limit: int) -> list[str]:
        return list(self._collection.query(query_texts=[text], n_results=limit)["ids"][0])
