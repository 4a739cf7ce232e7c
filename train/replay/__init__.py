"""The experience that a run keeps, and its statistics."""
