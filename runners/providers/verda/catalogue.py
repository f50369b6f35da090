"""Choosing a Verda machine: stock, price with the disk, and an image that has Docker."""

import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import ROUND_UP, Decimal

from packaging.version import Version
from pydantic import Field

from sealrun.manifests.errors import BadInput, ProviderRefused
from sealrun.manifests.evidence.rentals import MachineNeeds, Offer
from sealrun.manifests.inputs.settings import VerdaSettings
from sealrun.runners.providers.api import Answer, shorten
from sealrun.runners.providers.verda.api import VerdaApi

# A short month, so that the disk is never priced too low.
_HOURS_IN_A_MONTH = 720
# Verda refuses a smaller OS volume.
_LEAST_DISK_GB = 50
_PYTHON_BY_UBUNTU = {"20.04": "3.8", "22.04": "3.10", "24.04": "3.12", "26.04": "3.14"}
# What most current wheels and serving images are built for.
_PREFERRED_UBUNTU, _PREFERRED_CUDA = "24.04", 13


class Image(Answer):
    id: str
    # Such as "24.04.cuda13.0.docker", or formerly "ubuntu-24.04-cuda-12.8-open-docker".
    image_type: str
    category: str | None = None
    is_default: bool | None = None

    @property
    def ubuntu(self) -> str | None:
        found = re.match(r"(?:ubuntu-)?([0-9]{2}\.[0-9]{2})\b", self.image_type)
        return found[1] if found else None

    @property
    def cuda(self) -> str | None:
        """The toolkit's version. The image's driver supports at least that."""
        found = re.search(r"cuda[.-]?([0-9]{1,2}\.[0-9]{1,2})\b", self.image_type)
        return found[1] if found else None

    @property
    def python(self) -> str | None:
        return _PYTHON_BY_UBUNTU.get(self.ubuntu or "")


def best_image(images: list[Image], needs: MachineNeeds) -> Image | None:
    """Too old a CUDA rules an image out. Another Python only ranks it last."""

    def rank(image: Image) -> tuple[bool | Version, ...]:
        cuda = Version(image.cuda or "0")
        return (
            needs.python is None or image.python == needs.python,
            needs.python is None or image.python is None,
            image.ubuntu == _PREFERRED_UBUNTU,
            cuda.major == _PREFERRED_CUDA,
            bool(image.is_default),
            cuda,
            Version(image.ubuntu or "0"),
        )

    # An image that names no CUDA version may have no driver at all.
    images = [image for image in images if image.cuda] or images
    return max((image for image in images if needs.fits_cuda(image.cuda)), key=rank, default=None)


class _Balance(Answer):
    currency: str


class _InstanceGpus(Answer):
    number_of_gpus: int | None = None


class _Memory(Answer):
    size_in_gigabytes: float | None = None


class _LocalPrice(Answer):
    location_code: str
    price_per_hour: Decimal = Field(gt=0)
    spot_price: Decimal | None = Field(None, ge=0)


class _InstanceType(Answer):
    instance_type: str
    name: str
    model: str | None = None
    manufacturer: str | None = None
    gpu: _InstanceGpus
    gpu_memory: _Memory
    price_per_hour: Decimal = Field(gt=0)
    spot_price: Decimal | None = Field(None, ge=0)
    location_prices: list[_LocalPrice] | None = None
    currency: str

    @property
    def gpus(self) -> int:
        return self.gpu.number_of_gpus or 0

    @property
    def gb_per_card(self) -> float:
        return (self.gpu_memory.size_in_gigabytes or 0) / max(self.gpus, 1)

    def meets(self, needs: MachineNeeds) -> bool:
        names = f"{self.manufacturer or ''} {self.name} {self.model or ''}" if self.gpus else ""
        return self.gpus >= needs.gpus and needs.fits_gpu(names, self.gb_per_card)

    def price(self, location: str, spot: bool) -> Decimal | None:
        local = next((p for p in self.location_prices or [] if p.location_code == location), self)
        return (local.spot_price or self.spot_price) if spot else local.price_per_hour


class _Stock(Answer):
    location_code: str
    availabilities: list[str]


class _DiskPrice(Answer):
    price_per_month_per_gb: Decimal = Field(ge=0)
    currency: str


class _VolumeType(Answer):
    type: str
    price: _DiskPrice


class Catalogue:
    def __init__(self, api: VerdaApi, settings: VerdaSettings) -> None:
        self._api = api
        self._settings = settings
        self._images_by_type: dict[str, list[Image]] = {}

    def offers(self, needs: MachineNeeds) -> list[Offer]:
        self._require_usd(self._api.get(_Balance, "/balance").currency, "this project is billed")
        needs = replace(needs, disk_gb=max(needs.disk_gb, _LEAST_DISK_GB))
        disk_price = self._disk_usd_per_hour(needs.disk_gb)
        types = {row.instance_type: row for row in self._types() if row.meets(needs)}
        ceiling = self._settings.max_usd_per_hour
        offers = []
        passed_over = False
        for name, location, spot in self._stock():
            price = types[name].price(location, spot) if name in types else None
            if not price or (ceiling is not None and price + disk_price > ceiling):
                continue
            if image := best_image(self._images(name), needs):
                offers.append(_offer(types[name], location, spot, price, disk_price, image, needs))
            else:
                passed_over = True
        if self._settings.image and passed_over and not offers:
            cuda = f" with CUDA {needs.cuda} or newer" if needs.cuda else ""
            raise BadInput(
                f"Verda has no image {self._settings.image!r}{cuda} for the machines that fit",
                hint="Image names change. Leave `image` out, and a Docker image is chosen.",
            )
        # Where no image has the Python, all offers stay, so that `plan` can say what is wrong.
        offers = [
            o for o in offers if not needs.python or o.python in (needs.python, None)
        ] or offers
        return sorted(offers, key=lambda offer: (offer.usd_per_hour, offer.location))

    def _require_usd(self, currency: str, what: str) -> None:
        if currency.lower() != "usd":
            raise ProviderRefused(
                f"{what} in {shorten(currency, 8).upper()}, and sealrun's budgets are in USD",
                place=self._api.name,
                hint="Use the credentials of a project that is billed in USD.",
            )

    def _types(self) -> list[_InstanceType]:
        types = self._api.get_catalogue(_InstanceType, "/instance-types", {"currency": "usd"})
        for row in types:
            self._require_usd(row.currency, "machines are priced")
        wanted = self._settings.instance_type
        if wanted and not (types := [row for row in types if row.instance_type == wanted]):
            raise BadInput(
                f"Verda has no instance type {wanted!r}",
                hint="Correct `instance_type`, or leave it out to get the cheapest that fits.",
            )
        return types

    def _stock(self) -> Iterator[tuple[str, str, bool]]:
        wanted = {location.upper() for location in self._settings.locations}
        for spot in (False, True) if self._settings.spot else (False,):
            params = {"is_spot": str(spot).lower()}
            for stock in self._api.get_list(_Stock, "/instance-availability", params):
                if not wanted or stock.location_code.upper() in wanted:
                    yield from ((name, stock.location_code, spot) for name in stock.availabilities)

    def _disk_usd_per_hour(self, size_gb: int) -> Decimal:
        for volume_type in self._api.get_catalogue(_VolumeType, "/volume-types", {}):
            if volume_type.type == "NVMe":
                self._require_usd(volume_type.price.currency, "disks are priced")
                hourly = volume_type.price.price_per_month_per_gb * size_gb / _HOURS_IN_A_MONTH
                return hourly.quantize(Decimal("0.0001"), ROUND_UP)
        raise self._api.unsettled("GET /volume-types gave no price for an NVMe disk")

    def _images(self, instance_type: str) -> list[Image]:
        if instance_type not in self._images_by_type:
            reply = self._api.ask("GET", "/images", params={"instance_type": instance_type})
            images = [] if reply.not_found else self._api.parse_list(Image, reply)
            if wanted := self._settings.image:
                images = [image for image in images if wanted in (image.id, image.image_type)]
            else:
                images = [image for image in images if image.category == "docker"]
            self._images_by_type[instance_type] = images
        return self._images_by_type[instance_type]


def _offer(
    row: _InstanceType,
    location: str,
    spot: bool,
    machine_price: Decimal,
    disk_price: Decimal,
    image: Image,
    needs: MachineNeeds,
) -> Offer:
    return Offer(
        instance_type=row.instance_type,
        location=location,
        gpu=shorten(row.name) if row.gpus else None,
        gpus=row.gpus,
        gpu_memory_gb=row.gb_per_card,
        usd_per_hour=machine_price + disk_price,
        spot=spot,
        cuda=image.cuda if row.gpus else None,
        python=image.python,
        details={
            "image": shorten(image.image_type),
            "image_id": image.id,
            "disk_gb": needs.disk_gb,
            "disk_usd_per_hour": f"{disk_price:f}",
        },
    )
