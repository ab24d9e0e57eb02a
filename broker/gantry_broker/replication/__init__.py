"""Copies the commit log from a master to its slaves."""
