#!/bin/sh
# Registers this version's deployments, and runs them. In the image it is `poimen-worker`.

register() {
    { poimen prefect work-pool inspect poimen >/dev/null 2>&1 ||
        poimen prefect work-pool create poimen --type process; } &&
        python -m memory_pipeline.orchestration.deployments poimen
}

# A container that keeps exiting would mark the pod, and so the memory server, as not ready.
trap 'exit 0' INT TERM
until register; do
    echo "Cannot register the deployments with Prefect. Trying again." >&2
    sleep 5
done
exec poimen prefect worker start --pool poimen --type process --limit 1 --install-policy never
