"""Logging for the processes that the command starts. The Python API configures none."""

import logging


def log_to_stderr() -> None:
    logger = logging.getLogger("bdq")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
