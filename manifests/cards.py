"""NVIDIA's generations of cards, by compute capability, for when only a card's name is known."""

import re

from packaging.version import Version

# CUDA 13 compiles for nothing older, and current builds of PyTorch and vLLM have followed it.
LEAST_FOR_CURRENT_BUILDS = "7.5"

# Over the name's words, with letters and digits apart. The first that matches counts.
_NAMES = {
    r"g?b 300": "10.3",
    r"g?b [12]00": "10.0",
    r"gb 10": "12.1",
    r"rtx pro \d{4}|rtxpro \d{4}|rtx 50[5-9]0|rtx 6000 d|rtx .* blackwell": "12.0",
    r"g?h (20|[128]00)": "9.0",
    r"ada|l (2|4|20|40)|rtx 40[5-9]0": "8.9",
    r"a (30|[18]00)": "8.0",
    r"a (2|10|16|40|[1-6][05]00)|rtx 30[5-9]0": "8.6",
    r"t 4|quadro rtx \d{4}|rtx 8000|titan rtx|rtx 20[6-8]0|gtx 16\d0": "7.5",
    r"g?v 100|titan v": "7.0",
    r"g?p 100": "6.0",
    r"p (4|6|40|10[246]|[1-6][02]00)|gtx? 10\d0|titan (xp|x pascal)": "6.1",
    r"m (4|6|[46]0|[2456]000)|gtx 9[5-8]0|titan x": "5.2",
    r"m 10": "5.0",
    r"k 80": "3.7",
    r"k [24]0": "3.5",
}
_OTHER_MAKERS = r"amd|radeon|instinct|mi \d{2,3}|intel|gaudi"
# By the first CUDA that compiles for it. Code for x.0 also runs on every x.y.
_FIRST_CUDA = {"8.0": "11.0", "9.0": "11.8", "10.0": "12.8"}


def _holds(name: str, pattern: str) -> bool:
    words = " ".join(re.findall(r"[a-z]+|[0-9]+", name.lower()))
    return bool(re.search(rf"\b({pattern})\b", words))


def capability_of(name: str) -> str | None:
    return next((found for pattern, found in _NAMES.items() if _holds(name, pattern)), None)


def is_of_another_maker(name: str) -> bool:
    return _holds(name, _OTHER_MAKERS)


def first_too_new_for(cuda: str) -> str | None:
    """The oldest generation for which a build with that CUDA has no code."""
    return next((new for new, first in _FIRST_CUDA.items() if Version(cuda) < Version(first)), None)
