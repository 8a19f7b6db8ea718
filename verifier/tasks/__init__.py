"""What the batch engine knows about a kind of work."""
