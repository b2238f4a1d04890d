"""`mem serve`: one home's memory over HTTP, for callers who prove who they are."""
