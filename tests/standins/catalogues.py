"""What the stand-ins have for rent. The prices are made up."""

import uuid

from tests.parts.gpu import Gpu
from tests.standins.base import DRIVER

# The name that a provider sells a card under: the name and the MiB that nvidia-smi reports.
CARDS = {
    "RTX A6000 48GB": ("NVIDIA RTX A6000", 49140),
    "RTX 4090 24GB": ("NVIDIA GeForce RTX 4090", 24564),
    "L40S 48GB": ("NVIDIA L40S", 46068),
    "A100 SXM4 80GB": ("NVIDIA A100-SXM4-80GB", 81920),
    "H100 SXM5 80GB": ("NVIDIA H100 80GB HBM3", 81559),
    "H200 SXM5 141GB": ("NVIDIA H200", 143771),
    "Tesla P40 24GB": ("Tesla P40", 24576),
    "Tesla V100 16GB": ("Tesla V100-SXM2-16GB", 16384),
}
# By nvidia-smi's name, the compute capability that it reports.
CAPABILITIES = {
    "NVIDIA RTX A6000": "8.6",
    "NVIDIA GeForce RTX 4090": "8.9",
    "NVIDIA L40S": "8.9",
    "NVIDIA A100-SXM4-80GB": "8.0",
    "NVIDIA H100 80GB HBM3": "9.0",
    "NVIDIA H200": "9.0",
    "Tesla P40": "6.1",
    "Tesla V100-SXM2-16GB": "7.0",
}

# By the newest CUDA version that each supports.
DRIVERS = {12.8: "570.195.03", 13.0: DRIVER}

VERDA_LOCATIONS = ["FIN-01", "FIN-02", "FIN-03", "ICE-01"]
VERDA_DISK_PER_GB_MONTH = 0.2
# Type: card, cards, price, spot price, where it is in stock.
VERDA_TYPES = {
    "CPU.4V.16G": (None, 0, "0.0279", "0.0098", ["FIN-01", "FIN-03"]),
    "1V100.6V": ("Tesla V100 16GB", 1, "0.14", "0.05", []),
    "1A6000.10V": ("RTX A6000 48GB", 1, "0.49", "0.17", ["FIN-01"]),
    "1L40S.20V": ("L40S 48GB", 1, "0.91", "0.32", ["FIN-02", "ICE-01"]),
    "1A100.22V": ("A100 SXM4 80GB", 1, "1.29", "0.45", ["FIN-01", "FIN-03"]),
    "1H100.80S.30V.CC": ("H100 SXM5 80GB", 1, "2.09", "0.73", ["FIN-03"]),
    "1H100.80S.30V": ("H100 SXM5 80GB", 1, "2.29", "0.80", ["FIN-02", "FIN-03"]),
    "2H100.80S.60V": ("H100 SXM5 80GB", 2, "4.58", "1.60", ["FIN-03"]),
    "1H200.141S.44V": ("H200 SXM5 141GB", 1, "3.39", "1.19", []),
}
# Type: by location, the price and the spot price, where they differ from the above.
VERDA_LOCATION_PRICES = {"1H100.80S.30V": {"FIN-02": ("2.39", "0.95")}}
VERDA_LEAST_OS_VOLUME_GB = 50
VERDA_IMAGES = {
    "24.04": "ubuntu",
    "26.04.cuda13.2.docker": "docker",
    "24.04.cuda13.2.docker": "docker",
    "24.04.cuda13.0.docker": "docker",
    "24.04.cuda13.0.cc": "confidentialComputing",
}
# By an image's tag, the CUDA version that it requires.
LIUM_IMAGE_CUDA = {"2.12.0-py3.12-cuda13.0.2-devel-ubuntu24.04-dind": 13.0}


def fixed_id(name):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def gpu(card, count):
    if not card:
        return None
    return Gpu(*CARDS[card], DRIVER, count, compute_capability=CAPABILITIES[CARDS[card][0]])


def verda_hardware(instance_type):
    card, count, *_ = VERDA_TYPES[instance_type]
    memory = count * int(card.split()[-1].removesuffix("GB")) if card else 0
    return {
        "cpu": {"description": "30 CPU", "number_of_cores": 30},
        "gpu": {"description": f"{count}x {card}" if card else "", "number_of_gpus": count},
        "gpu_memory": {"description": f"{memory}GB GPU RAM", "size_in_gigabytes": memory},
        "memory": {"description": "120GB RAM", "size_in_gigabytes": 120},
        "storage": {"description": "dynamic"},
    }


def verda_images(instance_type=None):
    return [
        {
            "id": fixed_id(image_type),
            "image_type": image_type,
            "name": f"Ubuntu {image_type}",
            "is_default": category == "ubuntu",
            "details": image_type.split("."),
            "category": category,
            "is_cluster": False,
        }
        for image_type, category in VERDA_IMAGES.items()
        if not instance_type
        or instance_type.endswith(".CC") == (category == "confidentialComputing")
    ]


def verda_type(instance_type, currency):
    card, _, price, spot_price, _ = VERDA_TYPES[instance_type]
    local = dict.fromkeys(VERDA_LOCATIONS, (price, spot_price))
    local |= VERDA_LOCATION_PRICES.get(instance_type, {})
    return verda_hardware(instance_type) | {
        "id": fixed_id(instance_type),
        "instance_type": instance_type,
        "name": card or "AMD EPYC",
        "model": card.rsplit(" ", 1)[0].split(" SXM")[0] if card else "CPU Node",
        "display_name": card or "CPU Node",
        "description": "Dedicated hardware instance",
        "manufacturer": "NVIDIA" if card else "AMD",
        "p2p": "",
        "best_for": [],
        "price_per_hour": price,
        "spot_price": spot_price,
        "currency": currency,
        "supported_os": [image["image_type"] for image in verda_images(instance_type)],
        "location_prices": [
            {"location_code": code, "price_per_hour": on_demand, "spot_price": spot}
            for code, (on_demand, spot) in local.items()
        ],
    }


def _executor(
    card, count, price, country, *, least=None, sysbox=True, disk_gb=2000, cuda=13.0, **other
):
    name, capacity = CARDS[card]
    country_code, country_name = country.split(" ", 1)
    return {
        "id": fixed_id(f"{card} {price}"),
        "machine_name": name,
        "gpu_count": count,
        "available_gpu_count": count,
        "min_gpu_count_for_rental": least,
        "price_per_gpu": price,
        "tier": "secure",
        "location": {"country": country_name, "country_code": country_code},
        "executor_ip_address": "127.0.0.1",
        "max_cuda_version": cuda,
        "reliability_score": 98.5,
        "frequent_rent_failures": False,
        "gpu_power_limited": False,
        "gpu_power_limit_w": None,
        "effective_download_speed_mbps": 2400.0,
        "specs": {
            "sysbox_runtime": sysbox,
            "available_port_count": 40,
            "cpu": {"count": 32},
            "ram": {"total": 256 * 2**20},
            "hard_disk": {"total": 2 * disk_gb * 2**20, "free": disk_gb * 2**20},
            "gpu": {
                "count": count,
                "driver": DRIVERS[cuda],
                "details": [{"name": name, "capacity": capacity}] * count,
            },
        },
    } | other


def old_lium_executors():
    """Cheaper than all others, with a driver that reports CUDA 13.0 all the same."""
    return [
        _executor("Tesla P40 24GB", 1, 0.08, "US United States"),
        _executor("Tesla V100 16GB", 1, 0.11, "US United States"),
    ]


def lium_executors():
    limited = {"gpu_power_limited": True, "gpu_power_limit_w": 500}
    return [
        _executor("H100 SXM5 80GB", 8, 1.9, "US United States", least=1),
        _executor("H100 SXM5 80GB", 1, 2.1, "DE Germany", **limited),
        _executor("H100 SXM5 80GB", 2, 1.5, "CA Canada"),
        _executor("H100 SXM5 80GB", 1, 1.1, "US United States", sysbox=False),
        _executor("H100 SXM5 80GB", 1, 0.95, "US United States", tier="spot"),
        _executor("H200 SXM5 141GB", 1, 2.9, "JP Japan", available_gpu_count=0),
        _executor("A100 SXM4 80GB", 1, 1.15, "DE Germany"),
        _executor("RTX A6000 48GB", 1, 0.42, "NO Norway"),
        _executor("RTX 4090 24GB", 1, 0.27, "US United States", disk_gb=250),
        _executor("H100 SXM5 80GB", 1, 1.3, "PL Poland", cuda=12.8),
    ]
