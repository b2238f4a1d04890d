"""Find the difference between a failed command and its correction, and recognise its shape."""
