"""`python -m ortpolicy`."""

from .cli import main

main(prog_name="ortpolicy")
