"""Many judges vote on one item: whom to ask, how far to trust them, and when to stop."""
