"""Git branches that travel with handoffs, as bundles. Git does the git work."""
