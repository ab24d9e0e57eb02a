"""Gantry's client package."""
