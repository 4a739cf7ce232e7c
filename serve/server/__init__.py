"""The server: its processes, its models and its protocols."""
