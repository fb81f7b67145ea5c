"""`make bench`: prints Markdown tables as the figures come in. See docs/performance.md for the method."""

import argparse
import compileall
from pathlib import Path

import uvloop

import scheduler
from tests.bench import chart, core, crowded, failover, hostile, latency, parked, throughput
from tests.bench.workloads import WORKLOADS

STUDIES = {"latency": latency, "parked": parked, "crowded": crowded, "failover": failover, "core": core}
PARTS = [*WORKLOADS, *STUDIES, "hostile"]


def print_row(cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(cells):
    print()
    print_row(cells)
    print_row(["---"] * len(cells))


async def main(options):
    chosen, results = options.parts or PARTS, {}
    for name in filter(WORKLOADS.__contains__, chosen):
        if not results:
            print_heading(throughput.HEADING)
        results[name] = await throughput.measure(name, runs=options.runs, only=options.only)
        for row in throughput.rows(name, results[name]):
            print_row(row)
        if options.chart:
            options.chart.write_text(chart.draw(results))
    for study in (STUDIES[name] for name in chosen if name in STUDIES):
        print_heading(study.HEADING)
        async for row in study.rows(options.runs):
            print_row(row)
    if "hostile" in chosen:
        print_heading(hostile.HEADING)
        async for row in hostile.rows(options.case, options.scale):
            print_row(row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--runs", type=int, default=3, help="of each row, except in crowded and hostile")
    parser.add_argument("--only", action="append", choices=WORKLOADS["basic"].contenders, help="run just this one")
    parser.add_argument("--chart", type=Path, help="write the throughput chart to this SVG file")
    parser.add_argument("--case", action="append", choices=hostile.CASES, help="of hostile, run just this one")
    parser.add_argument("--scale", type=float, default=1.0, help="of hostile, the share of each case's full size")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no {', '.join(sorted(unknown))}")
    # An installed package comes with bytecode, and a checkout may not.
    compileall.compile_dir(Path(scheduler.__file__).parent, quiet=1)
    uvloop.run(main(arguments))
