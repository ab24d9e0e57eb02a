"""Gantry's broker package."""
