"""A private, real Slurm in a folder, shaped like a site."""

from .cluster import Sandbox
from .layout import Layout
from .programs import SandboxError
from .shape import layout_of

__all__ = ["Layout", "Sandbox", "SandboxError", "layout_of"]
