"""Three wire formats as pure functions, a table of quirks, and the I/O around them."""
