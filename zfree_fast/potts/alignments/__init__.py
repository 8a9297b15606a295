"""Multiple sequence alignments, and their files."""

from .alignment import Alignment
from .reading import read_alignment, read_family

__all__ = ["Alignment", "read_alignment", "read_family"]
