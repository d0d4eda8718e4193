"""IncrementalModel of a state. Nothing here reads a row."""
