"""The Prefect flows, one in each file. `prefect.yaml` deploys them."""
