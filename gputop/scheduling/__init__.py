"""Workloads and gangs, predicates, fit, pending and fragmentation."""
