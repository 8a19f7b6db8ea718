"""Telling whether a function or a program is still the model that gave a stored answer."""
