"""The time gate's checks, on a made-up projection."""

from decimal import Decimal

import pytest

from sealrun.manifests.inputs.pools import SizeBucket
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.gates.timing import Projection, time_checks

# 1,000 items and 50 repeats of 1 s, with the margin of 1.5, take 1,577 s.
PROJECTION = Projection(1000, 1000, [(SizeBucket(up_to=1024, count=1000), 1.0)])


@pytest.mark.parametrize(
    ("seconds_left", "usd_left", "median_latency", "expected"),
    [
        (1580, "1.70", 1.1, []),
        (1570, "1.70", 1.1, ["fits-lease"]),
        (1580, "1.60", 1.1, ["fits-budget"]),
        (1580, "1.70", 0.9, ["latency-limit"]),
    ],
)
def test_each_limit_fails_its_own_check(seconds_left, usd_left, median_latency, expected):
    row = Row(serve={"command": ["x"], "port": 8000}, limits={"median_latency": median_latency})
    needed = PROJECTION.with_repeats() * row.limits.time_margin
    usd = (Decimal("1.68"), Decimal(usd_left))
    checks = time_checks(PROJECTION, row, seconds=(needed, seconds_left), usd=usd)
    assert [check.name for check in checks if not check.passed] == expected
