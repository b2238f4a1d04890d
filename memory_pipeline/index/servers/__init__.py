"""The `Index` on PostgreSQL with pgvector, and OpenSearch.

Events are folded once, into the embedded index, which is what writers decide by. Each server
holds a copy of its rows, knows the position in the log that it has reached, and asks for what has
changed since. Questions are answered from the copies.
"""
