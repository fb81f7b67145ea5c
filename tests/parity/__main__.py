"""Compares Berth with the real kube-scheduler on random clusters. This is `make parity`."""

import argparse
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import uvloop

from scheduler.sandbox.control_plane import ControlPlane
from tests.parity import devices, report
from tests.parity.comparison import Comparison
from tests.parity.pair import both_schedulers
from tests.parity.profiles import PROFILES

_MIN_REJECTIONS = 200


async def compare(*, count, device_count, seed):
    dump_to = Path(tempfile.mkdtemp(prefix="berth-parity-"))
    plane = ControlPlane(apiserver_args=["--enable-priority-and-fairness=false"])
    async with plane, plane.admin() as admin:
        print(f"kube-scheduler {plane.version}, seed {seed}")
        async with both_schedulers(plane, admin, PROFILES) as pair:
            tally = await Comparison(pair, seed=seed, dump_to=dump_to, say=partial(print, flush=True)).run(count)
        async with both_schedulers(plane, admin, devices.PROFILES) as pair:
            with_claims = await devices.compare_devices(pair, seed=seed, count=device_count)
    if not tally.unlisted:
        dump_to.rmdir()
    return tally, with_claims


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.parity", description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="how many verdicts (default: %(default)s)")
    parser.add_argument("--devices", type=int, default=2000, help="how many more with claims (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    options = parser.parse_args()
    # One request is under way at a time, so the control plane's spare threads and eager collector only cost CPU.
    os.environ.update(GOMAXPROCS="1", GOGC="400")
    began = time.monotonic()
    tally, with_claims = uvloop.run(compare(count=options.count, device_count=options.devices, seed=options.seed))
    print("", report.render(tally), *with_claims.unlisted, with_claims, f"{time.monotonic() - began:.0f} s", sep="\n")
    failures = report.failures(tally, min_rejections=_MIN_REJECTIONS if options.count else 0)
    failures += ["pods with claims differ"] if with_claims.unlisted else []
    print("FAILED: " + "; ".join(failures) if failures else "passed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
