"""Compiles the core's kernel and the gate's training loop. Everything else about the package is in pyproject.toml."""

import os
import re
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGE = "toolkit.runtime.core.kernel"
MODULES = ("arrays", "scratch", "cutter", "table", "speller", "decision", "scorer", "router")
CHECKED = bool(os.environ.get("SHUTTLE_TOOLKIT_BOUNDS_CHECKS"))  # for the fuzz tests

# Cython makes C calls between modules only through .pxd files, so the modules are compiled as one.
source = "\n".join(Path(f"runtime/core/kernel/{name}.py").read_text("utf-8") for name in MODULES)
joined = Path("build", "_compiled.py")
joined.parent.mkdir(exist_ok=True)
joined.write_text(re.sub(rf"(?m)^from {PACKAGE}\.\w+ import (\([^)]*\)|.*)", "", source), "utf-8")

flags = [] if os.name == "nt" else ["-O3", "-g0"]  # Debian's own -O2 leaves the loops unvectorised
libraries = [] if os.name == "nt" else ["m"]  # or glibc gives `exp` its old, slower wrapper
sources = {
    f"{PACKAGE}._compiled": joined.as_posix(),
    "toolkit.training.descent": "toolkit/training/descent.py",
}
extensions = cythonize(
    [
        Extension(name, [path], extra_compile_args=flags, libraries=libraries)
        for name, path in sources.items()
    ],
    build_dir="build",
    compiler_directives={
        "boundscheck": CHECKED,
        "initializedcheck": CHECKED,
        "wraparound": False,
        "cdivision": True,
        "binding": False,
    },
)
for extension in extensions:
    extension.optional = True  # without a compiler, the modules run as they are

setup(ext_modules=extensions)
