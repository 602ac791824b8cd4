"""Prints the installed package's requirements, with those of the named extras, each pinned to its lower bound."""

import sys
from importlib import metadata

from packaging.requirements import Requirement

for requirement in map(Requirement, metadata.requires("shuttle-toolkit") or ()):
    if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in sys.argv[1:]):
        (lowest,) = (bound.version for bound in requirement.specifier if bound.operator in (">=", "=="))
        sys.stdout.write(f"{requirement.name}=={lowest}\n")
