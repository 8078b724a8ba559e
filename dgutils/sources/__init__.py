"""What a method may see: the source domains, and a frozen backbone's features of them."""

from dgutils.sources.images import Images
from dgutils.sources.split import Sources

__all__ = ["Images", "Sources"]
