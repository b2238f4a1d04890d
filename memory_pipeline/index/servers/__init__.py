"""The server index: PostgreSQL with pgvector, and OpenSearch.

Events are applied once, to the embedded index, which is what writers read. Each server holds a
replica of its rows and the log position that it has reached, and is sent what has changed since.
Queries are answered from the replicas.
"""
