"""Price tables and profiles as people write them."""

import pytest

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.prices import PriceTable, Pricing
from sealrun.manifests.io.digests import sha256_file
from sealrun.tasks.jevbench.profile import JevBenchProfile

TABLE = """name = "t"
unlisted = ["org/B", "org/C"]
[rates]
"org/A" = { input = 0.1, output = 2 }
"""


@pytest.fixture
def load(tmp_path):
    def written(text, kind=PriceTable):
        (tmp_path / "file.toml").write_text(text)
        return kind.load(tmp_path / "file.toml")

    return written


@pytest.mark.parametrize(
    ("pricing", "outcome", "rate", "warning"),
    [
        ({"base_model": "ORG/a"}, "listed", "0.1", None),
        ({"base_model": "org/a", "rates": {"input": 9, "output": 9}}, "listed", "0.1", None),
        ({"base_model": "org/b", "reference": "org/a"}, "unlisted", "0.1", None),
        ({"base_model": "org/b"}, "unlisted", None, "names no listed `reference`"),
        ({"base_model": "org/b", "reference": "org/c"}, "unlisted", None, "org/c has no rate"),
        ({"base_model": "org/b", "rates": {"input": 9, "output": 9}}, "unlisted", None, "unlisted"),
        ({"base_model": "org/z"}, "unknown", None, "unknown to the price table"),
        ({"base_model": "org/aa"}, "unknown", None, "Did you mean 'org/a'"),
        ({"base_model": "org/z", "reference": "org/a"}, "unknown", "0.1", "not publishable"),
        (
            {"base_model": "org/z", "rates": {"input": 9, "output": 9}},
            "unknown",
            "9",
            "not publish",
        ),
    ],
)
def test_the_three_outcomes(load, pricing, outcome, rate, warning):
    price = load(TABLE).look_up(Pricing(**pricing, reason="why"))
    assert (price.outcome, price.rates and str(price.rates.input)) == (outcome, rate)
    assert warning in price.warning if warning else price.warning is None


def test_a_stand_in_needs_a_reason():
    with pytest.raises(ValueError, match="needs a `reason`"):
        Pricing(base_model="org/b", reference="org/a")


def test_the_hash_follows_the_meaning_and_not_the_spelling(load):
    respelled = '# note\nversion = 1\nunlisted = ["org/C", "org/B"]\nname = "t"\n'
    respelled += '[rates."org/A"]\noutput = 2.0\ninput = "0.10"\n'
    assert load(respelled).sha256 == load(TABLE).sha256 != load(TABLE.replace("0.1", "0.11")).sha256


@pytest.mark.parametrize("kind", [PriceTable, JevBenchProfile])
def test_the_stored_form_has_the_hash_and_reads_back(kind, tmp_path):
    stored = tmp_path / "stored.json"
    stored.write_bytes(kind.bundled().stored())
    assert sha256_file(stored) == kind.bundled().sha256 == kind.load(stored).sha256


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.1", "0", "must be above zero"),
        ("0.1", "-1", "line 4: rates.org/A.input"),
        ("0.1", "nan", "finite"),
        ("0.1", '"0,1"', "line 4: rates.org/A.input"),
        ("0.1", "true", "line 4: rates.org/A.input"),
        ("0.1", "$0.1", "is not valid TOML"),
        ("output", "ouptut", "Did you mean 'output'"),
        ("org/B", "ORG/a", "'org/a' stands twice"),
        ('name = "t"', 'version = 2\nname = "t"', "upgrade sealrun"),
    ],
)
def test_a_mistake_in_a_table_is_named(load, old, new, message):
    with pytest.raises(BadInput) as caught:
        load(TABLE.replace(old, new))
    assert message in str(caught.value)
    assert "file.toml" in caught.value.place
    assert caught.value.mend


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('headline = "A"', 'headline = "Z"', "not under"),
        ("no_up_to = 0.2", "no_up_to = 0.9", "must be below"),
        ("best_s = 0.1", "best_s = 0", "speed.best_s"),
        ("easy = 0.1, ", "", "tier_weights.easy: is missing"),
    ],
)
def test_a_mistake_in_a_profile_is_named(load, old, new, message):
    with pytest.raises(BadInput, match=message):
        load(JevBenchProfile.bundled_file().read_text().replace(old, new), JevBenchProfile)
