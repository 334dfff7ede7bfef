"""Pools, cancels and delays. A *job* is a pool's task or mail to one taker."""
