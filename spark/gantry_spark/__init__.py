"""Gantry's spark package."""
