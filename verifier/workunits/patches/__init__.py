"""Repository patches: reading a diff, applying it in memory, and testing the result in the sandbox."""
