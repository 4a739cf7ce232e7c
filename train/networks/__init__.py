"""Networks, from a policy's features to its choice. Shapes: B rows, N branches, n bins."""
