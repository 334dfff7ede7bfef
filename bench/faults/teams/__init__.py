"""Spaces, their posts, and handoffs."""
