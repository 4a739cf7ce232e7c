"""Trying several settings and seeds, and ranking them."""
