"""Mining: read the histories that coding agents keep, and learn lessons from them."""
