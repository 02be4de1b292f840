"""Gateways for a process that outlives its faults: each operation has one of its own."""

from pathlib import Path

from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.providers.engines import InProcessModels
from memory_toolkits.inference_utils.settings import GatewaySettings

_residents = InProcessModels()  # One copy of each for all the memories of this process.


def live_resources(settings: GatewaySettings, data_dir: Path) -> Resources:
    """One user's slow endpoint must not hold up the others, so each has its own limit."""
    resources = Resources(settings, in_process=_residents, limit_each_endpoint=True)
    resources.keep_ledger(data_dir / "spend", ["live"])
    return resources
