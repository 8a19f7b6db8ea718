"""The wire formats. Each module has `PATH`, `encode`, `fold` and `decode`, and does no I/O."""
