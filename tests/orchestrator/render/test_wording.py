"""Figures in words."""

from decimal import Decimal

from sealrun.orchestrator.render.wording import dollar_amount


def test_only_a_tiny_amount_has_an_exponent():
    amounts = map(Decimal, ("0", "0.00002", "1.5"))
    assert list(map(dollar_amount, amounts)) == ["0.000000", "2.00e-5", "1.500000"]
