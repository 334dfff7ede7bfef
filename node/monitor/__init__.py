"""Read-only views of a node, for the dashboard, metrics, `watch` and `doctor`."""
