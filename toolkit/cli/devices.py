"""The commands that set up a device."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from toolkit.cli import options as o
from toolkit.cli import terminal
from toolkit.cli.terminal import say

if TYPE_CHECKING:
    from toolkit.build import BuildReport
    from toolkit.profiling.doctor import DoctorReport
    from toolkit.profiling.sensors import JetsonState


def _describe_build(report: "BuildReport") -> None:
    say(f"Backend {report.backend} ({report.provider}) is ready.")
    if not report.engines:
        say("It has no engines to build.")
        return
    terminal.table(
        ("Graph", "Engine", "Batch", "seconds"),
        [
            (e.graph, "built" if e.built else "cached", e.batch_size, f"{e.seconds:.1f}")
            for e in report.engines
        ],
        left=2,
    )
    say(f"The engines are in {Path(report.engines[0].file).parent}.")


def build(
    bundle: o.BundlePath,
    backend: Annotated[
        str, Option(help="tensorrt or ort-tensorrt; the others have no engines.")
    ] = "tensorrt",
    cache_dir: Annotated[
        Path | None, Option(help="The default is $SHUTTLE_TOOLKIT_CACHE, or else ~/.cache/shuttle-toolkit.")
    ] = None,
    batch_sizes: Annotated[
        list[int] | None, Option("--batch-size", help="Repeat it. The default is 1, 32, 256 and 1024.")
    ] = None,
    shuttles: o.Shuttles = None,
    threads: o.Threads = 1,
    as_json: o.AsJson = False,
) -> None:
    """Build a bundle's TensorRT engines on this device, so that the first load does not have to."""
    from toolkit.build import build as build_engines

    options = {"cache_dir": cache_dir, "progress": terminal.progress(), "threads": threads, "N": shuttles}
    report = build_engines(
        bundle, backend, **options, **({"batch_sizes": batch_sizes} if batch_sizes else {})
    )
    terminal.show(report, as_json, _describe_build)


def describe_jetson(state: "JetsonState") -> None:
    clocks = ", ".join(f"{name} {c.now} ({c.lowest} to {c.highest})" for name, c in state.clocks.items())
    say(f"Power mode {state.power_mode or 'unknown'}. Clocks in MHz: {clocks or 'unknown'}.")


def say_if_uncompiled(compiled: bool) -> None:
    from toolkit.runtime.core import NOT_COMPILED

    if not compiled:
        say(NOT_COMPILED)


def _describe_doctor(report: "DoctorReport") -> None:
    say(report.system + (f", JetPack {report.jetpack}" if report.jetpack else ""))
    for facts in filter(None, (report.gpu, report.versions)):
        say(", ".join(f"{name} {value}" for name, value in facts.items()))
    if report.jetson:
        describe_jetson(report.jetson)
    say(f"The core is {'compiled' if report.compiled else 'not compiled'}.")
    say_if_uncompiled(report.compiled)
    for clash in report.clashes:
        say(f"Clash: {clash}")
    for backend in report.backends:
        say(f"\n{backend.name}: {'works' if backend.works else 'does not work'}\n  {backend.detail}")
        if not backend.works and backend.install not in backend.detail:
            say(f"  Its libraries: {backend.install}")


def doctor(as_json: o.AsJson = False) -> None:
    """Start each backend, and say what is installed, what clashes and what to install."""
    from toolkit.profiling.doctor import doctor as examine

    terminal.show(examine(terminal.progress()), as_json, _describe_doctor)
