"""A run's settings: what can be chosen, and the defaults for the rest."""

from .defaults import Traits, resolve
from .settings import Config

__all__ = ["Config", "Traits", "resolve"]
