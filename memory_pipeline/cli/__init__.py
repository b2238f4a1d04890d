"""The commands `mem` and `poimen`. They parse, call and print."""

import gc

# Importing makes many objects and no garbage. Looking for some costs a look-up a twentieth.
gc.set_threshold(50_000)
