"""`serve`: a classifier behind HTTP, for apps in other languages."""

from toolkit.runtime.errors import needs_extra

with needs_extra("serve"):
    from toolkit.serving.server import serve, serving

__all__ = ["serve", "serving"]
