"""The JSON documents: their models, how they are read, and their published schemas."""
