"""What optimc wrote for the shipped rules and the formats: see generators/jax."""

from importlib import import_module

shipped = import_module("liboptim._jax_source")
