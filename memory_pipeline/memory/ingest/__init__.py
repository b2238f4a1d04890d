"""Storing files and notes: finding them, chunking them, logging them and embedding them."""
