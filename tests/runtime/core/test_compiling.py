"""What changes when the core is compiled, and what must not."""

import json
import os
import sys
import threading
import time

import pytest
from samples import STORED, python
from tiny_gate import TinyGate

from toolkit.runtime.core import COMPILED

UNCOMPILED = "import sys; sys.modules['toolkit.runtime.core.kernel._compiled'] = None\n"
ANSWERS = f"""
import sys; sys.path.insert(0, {str(STORED.parent.parent)!r})
from tiny_gate import TinyGate
from toolkit.runtime import Classifier, core
texts = ["My invoce is late", "invoicing счтё 東京 e\\u0301\\ud800", "parcel " * 300, ""]
found = TinyGate(9).router.classify(texts)
for _ in range(2):
    found += Classifier.load({str(STORED / "bundle")!r}).predict_batch(texts)
print(__import__("json").dumps([core.COMPILED, [[p.label, p.stage, *p.probabilities] for p in found]]))
"""


def test_the_core_is_compiled_unless_this_run_is_meant_to_be_without():
    assert bool(os.environ.get("SHUTTLE_TOOLKIT_TEST_UNCOMPILED")) != COMPILED


@pytest.mark.skipif(not COMPILED, reason="there is nothing to compare with")
def test_uncompiled_it_gives_the_same_answers_and_warns_once():
    fast, slow = (python("-W", "always", "-c", opening + ANSWERS) for opening in ("", UNCOMPILED))
    assert (fast.stderr, slow.stderr.count("without its compiled core")) == ("", 1)
    (was_compiled, wanted), (is_compiled, found) = json.loads(fast.stdout), json.loads(slow.stdout)
    assert was_compiled and not is_compiled
    assert found == [pytest.approx(answer, abs=1e-12) for answer in wanted]


@pytest.mark.skipif(not COMPILED, reason="plain Python holds the GIL")
def test_a_batch_releases_the_gil():
    router, ticks, done = TinyGate(3).router, [], threading.Event()

    def tick():
        while not done.is_set():
            ticks.append(time.sleep(0.0001))

    interval, other = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(100)  # so that the other thread runs only if the GIL is given up
    try:
        other.start()
        before = len(ticks)
        for _ in range(20):
            router.classify(["my late invoice " * 100] * 2000)
        during = len(ticks) - before
    finally:
        done.set()
        sys.setswitchinterval(interval)
        other.join()
    assert during > 0


def test_doctor_says_when_the_core_is_not_compiled():
    pytest.importorskip("typer")
    done = python("-c", UNCOMPILED + "from toolkit.cli import main; main()", "doctor")
    assert "The core is not compiled" in done.stdout and "python3-dev" in done.stdout
