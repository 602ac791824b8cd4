"""Imports run one way, and only the layers that train may import PyTorch."""

import re

import pytest
from samples import ROOT

LAYERS = [
    ["runtime"],
    ["serving"],
    ["data"],
    ["calib", "pages"],
    ["evaluation", "profiling"],
    ["models"],
    ["training", "export"],
]
TORCH_FROM = 5


@pytest.mark.parametrize(
    ("depth", "name"), [(depth, name) for depth, names in enumerate(LAYERS) for name in names]
)
def test_a_layer_imports_only_from_the_layers_above_it(depth, name):
    folder = ROOT / name if (ROOT / name).is_dir() else ROOT / "toolkit" / name
    source = "\n".join(path.read_text("utf-8") for path in folder.rglob("*.py"))
    imported = set(re.findall(r"^\s*from toolkit(?:\.| import )(\w+)", source, re.MULTILINE))
    assert imported and imported <= {layer for layers in LAYERS[: depth + 1] for layer in layers}
    assert bool(re.search(r"^\s*(import|from) torch", source, re.MULTILINE)) == (depth >= TORCH_FROM)
