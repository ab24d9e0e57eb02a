"""Gantry's cli package."""
