"""A job in, an execution out. Submitted code runs here, in Docker or not at all."""
