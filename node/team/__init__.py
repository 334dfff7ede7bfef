"""Spaces, presence and handoffs.

A space or handoff is a log of events that its home node orders (ordering.py) and other nodes copy (following.py).
space.py and handoff.py say what the events mean, without any I/O; spaces.py and handoffs.py are what agents call.
"""
