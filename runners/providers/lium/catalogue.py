"""Choosing a Lium host: one that can run Docker inside a pod, and the fewest GPUs that will do."""

import re
from dataclasses import replace
from decimal import Decimal

from packaging.version import Version
from pydantic import Field

from sealrun.manifests.evidence.rentals import MachineNeeds, Offer
from sealrun.manifests.inputs.settings import LiumSettings
from sealrun.runners.providers.api import Answer, shorten
from sealrun.runners.providers.lium.api import LiumApi

_KIB_PER_GB = 2**20
_DISK_KEPT_BY_HOST_GB = 20
# The rest of a pod's share is for its container's own files.
_VOLUME_SHARE = 2 / 3
# For the ranking only: about how long an attempt takes, apart from its downloads.
_TYPICAL_RUN_S = 900
# The least that Lium requires of a host. It is assumed where the speed is unknown.
_LEAST_MBPS = 100


class _ExecutorCard(Answer):
    name: str
    capacity: float


class _ExecutorGpus(Answer):
    driver: str | None = None
    details: list[_ExecutorCard] = Field(min_length=1)


class _Disk(Answer):
    free: float | None = None
    total: float | None = None


class _Specs(Answer):
    sysbox_runtime: bool | None = None
    gpu: _ExecutorGpus
    hard_disk: _Disk | None = None


class _Location(Answer):
    country: str | None = None
    country_code: str | None = None


class _Executor(Answer):
    id: str
    gpu_count: int = Field(ge=1)
    available_gpu_count: int | None = None
    min_gpu_count_for_rental: int | None = None
    price_per_gpu: Decimal = Field(gt=0)
    tier: str | None = None
    location: _Location | None = None
    reliability_score: float | None = None
    frequent_rent_failures: bool | None = None
    gpu_power_limited: bool | None = None
    gpu_power_limit_w: float | None = None
    max_cuda_version: float | None = None
    effective_download_speed_mbps: float | None = None
    specs: _Specs

    @property
    def cuda(self) -> str | None:
        version = self.max_cuda_version or 0
        return f"{version:.1f}" if version >= 1 else None

    @property
    def download_mbps(self) -> int | None:
        speed = self.effective_download_speed_mbps or 0
        return round(speed) if speed >= 1 else None

    def gpus_to_rent(self, wanted: int) -> int | None:
        count = max(wanted, self.min_gpu_count_for_rental or self.gpu_count)
        free = self.gpu_count if self.available_gpu_count is None else self.available_gpu_count
        return count if count <= free else None

    def disk_gb(self, gpus: int) -> int | None:
        """The size of the pod's volume, which is a part of its GPUs' share of the free disk."""
        disk = self.specs.hard_disk or _Disk()
        kib = disk.total if disk.free is None else disk.free
        if kib is None:
            return None
        share = (kib / _KIB_PER_GB - _DISK_KEPT_BY_HOST_GB) * gpus / self.gpu_count
        return int(share * _VOLUME_SHARE)

    def is_in(self, locations: list[str]) -> bool:
        place = self.location or _Location()
        names = {name.lower() for name in (place.country, place.country_code) if name}
        return not locations or any(location.lower() in names for location in locations)


def offers(api: LiumApi, settings: LiumSettings, needs: MachineNeeds) -> list[Offer]:
    # The pod itself does not start on a driver that is too old for its image.
    versions = filter(None, (needs.cuda, _version_in(settings.image, "cuda")))
    needs = replace(needs, cuda=max(versions, key=Version, default=None))
    ceiling = settings.max_usd_per_hour
    executors = api.get_catalogue(_Executor, "/executors", {"view": "full"})
    # The sort by bill is stable, so this order decides between equal bills.
    executors.sort(key=lambda e: (bool(e.frequent_rent_failures), -(e.reliability_score or 0)))
    found = [
        offer
        for executor in executors
        if executor.specs.sysbox_runtime and executor.is_in(settings.locations)
        if needs.fits_cuda(executor.cuda)
        if (offer := _offer(executor, settings, needs))
        if (settings.spot or not offer.spot) and (ceiling is None or offer.usd_per_hour <= ceiling)
    ]
    return sorted(found, key=lambda offer: _likely_usd(offer, needs.download_bytes))


def _likely_usd(offer: Offer, download_bytes: int) -> float:
    """The GPU is billed while the weights download, so a slow host can cost more in all."""
    download_s = download_bytes * 8 / 1e6 / (offer.download_mbps or _LEAST_MBPS)
    return float(offer.usd_per_hour) * (download_s + _TYPICAL_RUN_S) / 3600


def _version_in(image: str, of: str) -> str | None:
    """From a name such as `org/pytorch:py3.12-cuda13.0.2` or `nvidia/cuda:13.0.2`."""
    found = re.search(rf"\b{of}[:-]?([0-9]{{1,2}}\.[0-9]{{1,2}})\b", image)
    return found[1] if found else None


def _offer(executor: _Executor, settings: LiumSettings, needs: MachineNeeds) -> Offer | None:
    cards = executor.specs.gpu.details
    gpus = executor.gpus_to_rent(needs.gpus)
    if not gpus or not all(needs.fits_gpu(card.name, card.capacity / 1024) for card in cards):
        return None
    disk_gb = executor.disk_gb(gpus)
    if disk_gb is not None and disk_gb < needs.disk_gb:
        return None
    name = shorten(cards[0].name)
    place = executor.location or _Location()
    return Offer(
        instance_type=f"{gpus}x {name}",
        location=shorten(place.country_code or place.country or "unknown"),
        gpu=name,
        gpus=gpus,
        gpu_memory_gb=round(cards[0].capacity / 1024, 1),
        usd_per_hour=executor.price_per_gpu * gpus,
        # An unknown tier may be preemptible too.
        spot=executor.tier not in ("secure", None),
        cuda=executor.cuda,
        python=_version_in(settings.image, "py"),
        download_mbps=executor.download_mbps,
        details={
            "executor_id": executor.id,
            "image": settings.image,
            "disk_gb": disk_gb,
            "driver": shorten(executor.specs.gpu.driver or "") or None,
            "gpu_power_limited": executor.gpu_power_limited,
            "gpu_power_limit_w": executor.gpu_power_limit_w,
            "shared_host": gpus < executor.gpu_count,
            "reliability_score": executor.reliability_score,
        },
    )
