"""Gymnasium environments: making and checking them, and stepping several as flat arrays."""
