"""Gantry's namesrv package."""
