"""`pynvml`: one GPU and its energy counter."""


class Nvml:
    PCI_ADDRESS = "00000000:3b:00.0"

    class NVMLError(Exception):
        pass

    def __init__(self):
        self.users, self._millijoules = 0, 1_000_000

    def spend(self, millijoules):
        self._millijoules += millijoules

    def nvmlInit(self):
        self.users += 1

    def nvmlShutdown(self):
        self.users -= 1

    def nvmlDeviceGetHandleByPciBusId(self, pciBusId):
        if not self.users or pciBusId != self.PCI_ADDRESS:
            raise self.NVMLError("Not Found")
        return self

    def nvmlDeviceGetTotalEnergyConsumption(self, handle):
        return handle._millijoules
