"""The embedded index: one SQLite file a project, with FTS5 and a scan of int8 vectors."""
