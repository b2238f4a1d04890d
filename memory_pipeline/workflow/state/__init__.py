"""A run's events, the state and verdicts that follow from them, and the log that stores them."""
