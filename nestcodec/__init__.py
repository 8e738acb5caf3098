"""Generative models for nested Arrow data, composed from codecs, that can also answer "what if"."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nestcodec.errors import NestcodecError, NestcodecWarning

__all__ = ["NestcodecError", "NestcodecWarning"]
