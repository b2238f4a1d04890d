"""What a workflow consists of, and how it is read from `workflow.yaml` or a task board."""
