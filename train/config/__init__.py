"""A run's settings: what can be chosen, and the defaults for the rest."""

from .settings import Config

__all__ = ["Config"]
