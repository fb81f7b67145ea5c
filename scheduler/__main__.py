"""`python -m scheduler` is `berth`."""

from scheduler.cli import main

main()
