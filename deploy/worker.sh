#!/bin/sh
# Registers this version's deployments, and runs them. In the image it is `poimen-worker`.

register() {
    { prefect work-pool inspect poimen >/dev/null 2>&1 ||
        prefect work-pool create poimen --type process; } &&
        prefect --no-prompt deploy --all
}

# A container that keeps exiting would mark the pod, and so the memory server, as not ready.
trap 'exit 0' INT TERM
until register; do
    echo "Cannot register the deployments with Prefect. Trying again." >&2
    sleep 5
done
exec prefect worker start --pool poimen --type process --limit 1 --install-policy never
