"""`python -m gantry_cli` is the `gantry` command."""

from gantry_cli.main import main

main()
