"""Gantry's service package."""
