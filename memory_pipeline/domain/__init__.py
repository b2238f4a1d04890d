"""The types and pure rules that every layer shares: records, lessons, events and errors. No I/O."""
