"""Which project each git repository belongs to, whatever it is called today."""
