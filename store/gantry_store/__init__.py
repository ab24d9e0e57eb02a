"""Gantry's store package."""
