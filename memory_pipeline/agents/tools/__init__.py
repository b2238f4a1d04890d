"""The tools that a model can call: their definitions, and the code that runs them."""
