"""Records to spans and back. Pure: no files, network or clock."""
