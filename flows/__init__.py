"""Prefect flows, one a file. `prefect.yaml` deploys them."""
