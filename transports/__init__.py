"""Ways to carry things between nodes, and to find their addresses. Private."""
