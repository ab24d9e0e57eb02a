"""The `gantry` command, and a pytest plugin that starts `gantry dev`."""
