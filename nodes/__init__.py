"""Graph state and the nodes that change it."""
