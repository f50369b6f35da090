"""How a receipt names every earlier attempt of its row, in a size that does not grow with them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal

from sealrun.manifests.evidence.receipt import EarlierAttempt, Links, OlderAttempts, RunConfig
from sealrun.manifests.io.digests import sha256

MOST_RECENT = 16


def listed_and_older(
    earlier: Sequence[EarlierAttempt], links: Links, tag: str
) -> tuple[list[EarlierAttempt], OlderAttempts | None]:
    """The recent, the open and the linked ones are listed one by one. `tag` is our rental's."""
    listed = {links.retry_of, links.resumes, links.reproduces, links.node_kept_by}
    listed |= {one.attempt for one in earlier[-MOST_RECENT:]}
    listed |= {one.attempt for one in earlier if one.receipt_sha256 is None}
    older = {one.attempt: one for one in earlier if one.attempt not in listed}
    if not older:
        return list(earlier), None
    firsts = sorted(number for number in older if number - 1 not in older)
    lasts = sorted(number for number in older if number + 1 not in older)
    return [one for one in earlier if one.attempt in listed], OlderAttempts(
        numbers=list(zip(firsts, lasts, strict=True)),
        usd=sum((one.usd for one in older.values()), Decimal(0)),
        rental_usd=sum((one.usd for one in older.values() if one.tag == tag), Decimal(0)),
        sha256=_hash_of(older[number].receipt_sha256 for number in sorted(older)),
    )


def _hash_of(receipts: Iterable[str | None]) -> str:
    return sha256("".join(f"{digest}\n" for digest in receipts).encode())


def _older_numbers(config: RunConfig) -> Iterator[int]:
    for first, last in config.older_attempts.numbers if config.older_attempts else ():
        yield from range(first, last + 1)


def earlier_numbers(config: RunConfig) -> Iterator[int]:
    yield from _older_numbers(config)
    yield from (one.attempt for one in config.earlier_attempts)


def unaccounted(config: RunConfig, found: Mapping[int, str | None]) -> str | None:
    """What is wrong with these as the earlier attempts. A receipt's hash is None if unknown."""
    for number in earlier_numbers(config):
        if number not in found:
            return f"attempt {number} is left out, although the receipt names it"
    for one in config.earlier_attempts:
        if one.receipt_sha256 and found[one.attempt] not in (None, one.receipt_sha256):
            return f"attempt {one.attempt} is not the one that the receipt names"
    hashes, older = [found[number] for number in _older_numbers(config)], config.older_attempts
    if older and None not in hashes and _hash_of(hashes) != older.sha256:
        return "the older attempts are not those that the receipt names"
    return None
