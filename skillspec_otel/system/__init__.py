"""All that differs by operating system: files, locks, scratch space, workers and child processes."""
