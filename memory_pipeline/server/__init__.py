"""The server of `mem serve`, which offers one home's memory to authenticated HTTP callers."""
