"""The GPU libraries are imported by name, and Cython is needed only by a core that is not compiled."""

from importlib.util import find_spec

from PyInstaller.utils.hooks import collect_submodules

from toolkit.runtime.core import COMPILED

hiddenimports = collect_submodules("cuda.bindings") if find_spec("cuda") else []
hiddenimports += ["tensorrt"] if find_spec("tensorrt") else []
excludedimports = ["cython"] if COMPILED else []
