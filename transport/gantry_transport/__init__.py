"""Gantry's transport package."""
