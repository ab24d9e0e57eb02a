"""What every long-running Gantry process needs: settings, logging and a clean life cycle.

Import the module that you need; this one stays empty so that a start pays only for what it uses.
"""
