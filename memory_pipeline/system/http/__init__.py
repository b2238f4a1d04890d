"""Reach other hosts, directly or through the proxy that the environment names."""
