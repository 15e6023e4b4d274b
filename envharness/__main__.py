"""`python -m envharness` is `envrigger`."""

from envharness.cli.main import main

main()
