"""Verdicts: runs go to the real aligner, and its reports decide the exit code."""
