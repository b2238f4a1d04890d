"""The stages of learning, searching and rebuilding, and the `Memory` facade over them."""
