"""Choosing among Verda's images, whose names give their Ubuntu and CUDA versions."""

import re

from packaging.version import Version

from sealrun.manifests.evidence.rentals import Needs
from sealrun.runners.providers.api import Answer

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


def best_image(images: list[Image], needs: Needs) -> Image | None:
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
