"""The parts of ./dev. They use only the standard library, since they install everything else."""
