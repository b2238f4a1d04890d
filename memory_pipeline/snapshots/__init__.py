"""Parquet copies of a stream and its vectors, and the expectations that they must meet."""
