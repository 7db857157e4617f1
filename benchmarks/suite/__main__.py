"""Run each job in a new process, and write the table in docs/benchmarks.md.

Jobs that measure CPU time on one core run two at a time. Exclusive jobs run one at a time.
"""

import argparse
import fnmatch
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from benchmarks.harness import format_table_row
from benchmarks.suite import interfaces, returns, scaling, target, untuned
from benchmarks.suite.rows import Row

PAGE_PATH = Path("docs/benchmarks.md")
RESULTS_PATH = Path("runs/bench.json")
SECTIONS = {
    "Time to a target": target.JOBS,
    "Final return": returns.JOBS,
    "Interfaces": interfaces.JOBS,
    "Ten times the input": scaling.JOBS,
    "Kept apart from tuning": untuned.JOBS,
}
JOBS = {job.name: job for jobs in SECTIONS.values() for job in jobs}
HEADINGS = ("What", "Through", "On", "Ours", "Peer", "Its figure", "Times less")
BEGIN_MARKER = "<!-- make bench: begin -->"
END_MARKER = "<!-- make bench: end -->"


def run_jobs(job_names, results):
    """Add the rows of each job to `results`, which is saved after every job."""
    # BLAS reads these variables when it loads, so they affect only the processes started below.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    for is_exclusive in (False, True):
        worker_count = 1 if is_exclusive else 2
        with ProcessPoolExecutor(worker_count, context, max_tasks_per_child=1) as pool:
            names_by_future = {
                pool.submit(JOBS[name].collect_rows): name
                for name in job_names
                if JOBS[name].is_exclusive == is_exclusive
            }
            for future in as_completed(names_by_future):
                name = names_by_future[future]
                if error := future.exception():
                    print(f"{name} failed: {error!r}", file=sys.stderr, flush=True)
                    continue
                results[name] = future.result()
                RESULTS_PATH.write_text(json.dumps(results, indent=1))
                for row in results[name]:
                    print(format_table_row(row.format_cells()), flush=True)


def format_table(results):
    table = [HEADINGS, ["---"] * len(HEADINGS)]
    for title, jobs in SECTIONS.items():
        rows = [Row(*fields) for job in jobs for fields in results[job.name]]
        if jobs is target.JOBS:
            rows += target.compute_mean_rows(rows)
        table.append([f"**{title}**", *[""] * (len(HEADINGS) - 1)])
        table += (row.format_cells() for row in rows)
    return "\n".join(map(format_table_row, table))


def write_page(results):
    prefix, remainder = PAGE_PATH.read_text("utf-8").split(BEGIN_MARKER)
    suffix = remainder.split(END_MARKER)[1]
    table = format_table(results)
    PAGE_PATH.write_text(f"{prefix}{BEGIN_MARKER}\n\n{table}\n\n{END_MARKER}{suffix}", "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Jobs: {', '.join(JOBS)}")
    parser.add_argument("jobs", nargs="*", help="rerun only these jobs; * is a wildcard")
    parser.add_argument("--resume", action="store_true", help="run only jobs that have no result")
    args = parser.parse_args()
    RESULTS_PATH.parent.mkdir(exist_ok=True)
    should_load_results = (args.jobs or args.resume) and RESULTS_PATH.exists()
    results = json.loads(RESULTS_PATH.read_text()) if should_load_results else {}
    job_names = [name for pattern in args.jobs or ["*"] for name in fnmatch.filter(JOBS, pattern)]
    if args.resume:
        job_names = [name for name in job_names if name not in results]
    run_jobs(job_names, results)
    if missing_names := [name for name in JOBS if name not in results]:
        raise SystemExit(
            f"{PAGE_PATH} is unchanged. These jobs have no result: {', '.join(missing_names)}."
        )
    write_page(results)


if __name__ == "__main__":
    main()
