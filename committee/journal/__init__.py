"""Every attempt and every result, on disk before anything acts on it."""
