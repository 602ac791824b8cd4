"""Fast text classification for edge devices. Apps need only `toolkit.runtime`."""

import pkgutil

# In a checkout this folder shadows the installed package, which holds the remapped subpackages.
__path__ = pkgutil.extend_path(__path__, __name__)
