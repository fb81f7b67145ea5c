"""The `berth` command: argument parsing and printing, nothing else."""

import gc
import os
import sys

GC_THRESHOLD = 20_000
"""Nearly every object is either freed by its reference count or long-lived, so frequent collections find little."""


def main() -> None:
    # BLAS starts a thread for each core when NumPy loads. Berth would never use them.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(variable, "1")
    gc.set_threshold(GC_THRESHOLD)

    from scheduler.cli.app import app
    from scheduler.cli.terminal import BAD_INPUT, print_errors
    from scheduler.config import InputError

    try:
        app(prog_name="berth")
    except InputError as error:
        print_errors(error.lines())
        sys.exit(BAD_INPUT)
