"""Placing a whole workload, pod by pod, under a placement policy."""
