"""The library: options in, typed results out."""
