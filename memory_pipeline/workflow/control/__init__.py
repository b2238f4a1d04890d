"""What a user does to existing runs: pause, cancel, accept, fork, rewind and archive."""
