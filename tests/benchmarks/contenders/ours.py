"""The whole command: reading the file, the journal, a budget, the results and the summary."""

import sys

from tests.benchmarks.workload import PROFILE
from verifier.cli.main import main


def run(job):
    judges = ["--model", "compatible:judge", "--base-url", job.url, "--profile", PROFILE]
    limits = ["--max-concurrent-calls", str(job.cap), "--max-cost", "1000000", "--price", "judge=1,4"]
    report = [] if job.writes_report else ["--no-report"]
    sys.argv = ["llm-verifier", "batch", str(job.rows_file), "--out", job.out, *judges, *limits, *report]
    try:
        main()
    except SystemExit as ended:
        if ended.code:
            raise
