"""The stand-ins against the real bindings, where those are installed. No GPU is needed."""

import enum
import inspect
import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from standins import Gpu, tensorrt

_DESCRIBE = """
import json, sys, tensorrt_bindings as trt
classes = {name: value for name, value in vars(trt).items() if isinstance(value, type)}
def member(owner, name):
    value = getattr(owner, name)
    return int(value) if name in getattr(owner, "__members__", ()) else (value.__doc__ or "").splitlines()[:12]
api = {name: {x: member(owner, x) for x in dir(owner) if x[0] != "_"} for name, owner in classes.items()}
json.dump([trt.__version__, api], sys.stdout)
"""


def _output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def _empty_libraries(bindings, folder):
    """Lets the bindings import without TensorRT's own libraries: each function that they need returns null."""
    symbols = re.findall(r" U (\w+)$", _output("nm", "-D", "-u", bindings), re.MULTILINE)
    source = "".join(f"void *{name}() {{ return 0; }}" for name in symbols if not re.match("_?Py", name))
    for library in re.findall(r"\[(libnv\S+)\]", _output("readelf", "-d", bindings)):
        _output("cc", "-shared", "-fPIC", "-o", folder / library, "-x", "c", "-", input=source)


def _public(owner):
    return {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}


def _fits(function, signature):
    """Whether a docstring's signature begins with the function's parameters, and needs no others."""
    parts = signature.partition("(")[2].partition(")")[0].split(", ")
    optional = {re.split("[:=]", part)[0].split()[-1]: "=" in part for part in parts if part}
    optional.pop("self", None)
    ours = list(inspect.signature(function).parameters)[1:]
    return list(optional)[: len(ours)] == ours and all(list(optional.values())[len(ours) :])


def test_the_tensorrt_stand_in_has_the_real_api(tmp_path):
    spec = find_spec("tensorrt_bindings") or pytest.skip(
        "needs tensorrt-cu13-bindings, or those of another version"
    )
    _empty_libraries(Path(spec.origin).with_name("tensorrt.so"), tmp_path)
    described = _output(sys.executable, "-c", _DESCRIBE, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)})
    version, real = json.loads(described)
    for name, owner in _public(tensorrt.module(Gpu(), version)).items():
        if issubclass(owner, enum.Enum):
            assert {member.name: member.value for member in owner}.items() <= real[name].items(), name
            continue
        for member, value in _public(owner).items():
            assert member in real[name], f"{name}.{member}"
            signatures = [line for line in real[name][member] if f"{member}(self" in line]
            if inspect.isfunction(value):
                assert any(_fits(value, line) for line in signatures), signatures
            else:
                assert not signatures, f"{name}.{member} is a method"


def test_the_cuda_stand_in_has_the_real_api():
    real = pytest.importorskip("cuda.bindings.runtime")
    for name, value in _public(Gpu).items():
        if inspect.isfunction(value) and name.startswith("cuda"):
            assert _fits(value, getattr(real, name).__doc__.splitlines()[0]), name
        elif isinstance(value, enum.EnumMeta):
            assert value.__members__.keys() <= getattr(real, name).__members__.keys()
    assert real.cudaStreamNonBlocking == Gpu.cudaStreamNonBlocking
    assert vars(Gpu().cudaGetDeviceProperties(0)[1]).keys() <= set(dir(real.cudaDeviceProp))
