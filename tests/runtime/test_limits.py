"""Hostile sizes get an answer or a quick refusal, under caps on memory and processor time."""

import json
import sys
import zipfile

import pytest
from samples import STORED, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

CAPPED = """
import resource
from toolkit.runtime import Classifier, ToolkitError
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + {megabytes} * 10**6,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
try:
    print(Classifier.load({bundle!r}).predict({text}, "gate").tokens_total)
except ToolkitError as error:
    print(error)
"""


def capped(text, megabytes, bundle=STORED / "bundle"):
    done = python("-c", CAPPED.format(text=text, megabytes=megabytes, bundle=str(bundle)))
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_letter_under_a_million_marks():
    assert capped(r"'a' + '\u0301\u0316' * 500_000", 150) == "1"


def test_a_text_that_normalising_makes_too_long():
    assert "too long once Unicode is normalised" in capped(r"'\ufdfa' * 9_000_000", 150)


def test_nine_million_ideographs():
    assert capped(r"'\u6771\u4eac\u90fd' * 3_000_000", 500) == "9000000"


def test_an_archive_that_unpacks_to_far_more_than_a_bundle(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(
            "manifest.json", json.dumps(json.loads((STORED / "bundle/manifest.json").read_text()))
        )
        with archive.open("weights.bin", "w") as member:
            for _ in range(400):
                member.write(bytes(10**6))
    assert "would unpack to 400 MB" in capped("''", 50, tmp_path / "bomb.zip")
