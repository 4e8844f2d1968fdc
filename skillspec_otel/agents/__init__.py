"""Coding agents: the hook that records what their harness saw, and `init`, which sets it up."""
