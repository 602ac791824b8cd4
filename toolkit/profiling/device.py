"""What a profile adds on a GPU or a Jetson: calls to the device, its memory, and energy."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from toolkit.profiling.sensors import measure_energy
from toolkit.runtime import BackendError, Classifier
from toolkit.runtime.backends.device import Device, Meter
from toolkit.runtime.question import Item

ENERGY_SECONDS = 2.0


@dataclass(frozen=True)
class DeviceCalls:
    """For one batch, on average."""

    launches: float
    copies: float
    syncs: float


@dataclass(frozen=True)
class EnergyUse:
    millijoules_per_text: float | None
    source: str  # the sensor, or why there is no figure


def device_of(classifier: Classifier) -> Device | None:
    return getattr(classifier.backend, "device", None)


def _one_pass(classifier: Classifier, items: Sequence[Item], batch_size: int, stage: str) -> None:
    for start in range(0, len(items), batch_size):
        if batch_size == 1:
            classifier.predict(items[start], stage)
        else:
            classifier.predict_batch(items[start : start + batch_size], stage)


def count_calls(
    classifier: Classifier, items: Sequence[Item], batch_size: int, stage: str
) -> DeviceCalls | None:
    if (device := device_of(classifier)) is None:
        return None
    meter = device.meter = Meter()
    _one_pass(classifier, items, batch_size, stage)
    return DeviceCalls(
        *(count * batch_size / len(items) for count in (meter.launches, meter.copies, meter.syncs))
    )


def energy_use(
    classifier: Classifier, items: Sequence[Item], batch_size: int, stage: str
) -> EnergyUse | None:
    texts, device = 0, device_of(classifier)

    def work() -> None:
        nonlocal texts
        until = time.perf_counter() + ENERGY_SECONDS
        while not texts or time.perf_counter() < until:
            _one_pass(classifier, items, batch_size, stage)
            texts += len(items)

    try:
        energy = measure_energy(work, device.pci_address if device else None)
    except BackendError as error:
        return EnergyUse(None, str(error))
    return EnergyUse(energy.joules * 1000 / texts, energy.source) if energy else None
