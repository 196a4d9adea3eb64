"""Every benchmark: python -m benchmarks [--quick] [--jobs N] [SUITE ...]"""

import argparse
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

import torch

from benchmarks.flops import measure_peak_flop_rate
from benchmarks.suites import MODULE_SUITES, build_suites
from benchmarks.timing import TABLE_HEADER


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_names = " ".join([*build_suites(quick=True), *MODULE_SUITES])
    parser.add_argument("suites", nargs="*", help=f"default: {default_names}")
    parser.add_argument("--quick", action="store_true", help="a few small cases")
    parser.add_argument("--jobs", type=int, default=1, help="cases side by side, a core each")
    options = parser.parse_args()
    cases_by_suite = build_suites(options.quick)
    suites = options.suites or [*cases_by_suite, *MODULE_SUITES]
    if unknown_suites := set(suites) - {*cases_by_suite, *MODULE_SUITES}:
        parser.error(f"unknown suite {unknown_suites.pop()!r}; choose from: {default_names}")
    torch.set_num_threads(1)
    print(f"Fastest kernel: {measure_peak_flop_rate() / 1e9:.0f} GFLOP/s on one thread")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        futures_by_suite = {
            suite: [pool.submit(case) for case in cases_by_suite[suite]]
            for suite in suites
            if suite in cases_by_suite
        }
        for suite, futures in futures_by_suite.items():
            print(f"\n{suite}\n{TABLE_HEADER}")
            ratios = []
            for timing in (timing for future in futures for timing in future.result()):
                row = timing.format_row(measure_peak_flop_rate())
                print(row, *timing.notes, sep="\n  ", flush=True)
                ratios.append(timing.plain_seconds / timing.rotsig_seconds)
            print(f"Geometric mean: {geometric_mean(ratios):.2f}")
    for suite in suites:
        if suite in MODULE_SUITES and (MODULE_SUITES[suite] or not options.quick):
            print(f"\n{suite}", flush=True)
            arguments = MODULE_SUITES[suite] if options.quick else []
            subprocess.run([sys.executable, "-m", f"benchmarks.{suite}", *arguments], check=True)


if __name__ == "__main__":
    main()
