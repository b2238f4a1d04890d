"""Failure signatures: hashes that stay the same when one error recurs in different output.

The stages are: condense the output, clean it up, rank its lines, find the root causes, mask what
varies between runs, and hash. `failure.py` runs them.
"""

from memory_pipeline.signatures.failure import Failure, Signature, read_output


def signature(output: str | bytes, tool: str | None = None) -> Signature | None:
    """Sign a failed command's output by the built-in rules. Return `None` if it has no text."""
    failure = Failure(read_output(output))
    return failure.signed(tool) if failure.causes else None
