"""Each module has `run(job)`, which does the same work in its own way."""
