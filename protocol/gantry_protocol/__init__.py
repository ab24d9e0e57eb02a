"""Gantry's protocol package."""
