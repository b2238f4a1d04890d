"""Reading memory: hybrid search, its ranking, and look-up of records by id or by page."""
