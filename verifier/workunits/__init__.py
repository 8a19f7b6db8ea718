"""Holds a worker's artifact against a policy that the worker cannot touch. No model takes part."""
