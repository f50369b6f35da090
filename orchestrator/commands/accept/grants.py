"""What the operator has allowed a submission: now, in sealrun.toml, or before it was changed."""

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.inputs.settings import HostGrant, Intake
from sealrun.manifests.io.parsing import validate
from sealrun.orchestrator.commands.accept.asks import Ask
from sealrun.orchestrator.commands.accept.keys import written_keys
from sealrun.orchestrator.commands.accept.standing import submission_of
from sealrun.orchestrator.plan.strangers import CREDENTIALS

KEY, WAIVER = "api.key_env", "waivers.untrusted_host"
# A submission is accepted without these too, so they may come later.
OPTIONAL = (CREDENTIALS, "author_code")
# The operator's own value goes in place of each word, never the stranger's.
_TO_FILL_IN = {KEY: "<variable>", WAIVER: "<reason>"}


def parse_grants(grants: Iterable[str]) -> dict[str, str]:
    given = dict(grant.partition("=")[::2] for grant in grants)
    for key, value in given.items():
        if key in _TO_FILL_IN and value in ("", _TO_FILL_IN[key]):
            hint = f"Give --grant {key}={_TO_FILL_IN[key]}, with your own in place of the word."
            hint += f" With {KEY}=none, no key is sent." if key == KEY else " It is published."
            raise BadInput(f"the grant of {key} lacks your value", hint=hint)
        if value and key not in _TO_FILL_IN:
            raise BadInput(f"the grant of {key} takes no value", hint=f"Give --grant {key}.")
    return given


def _granted_part(row: dict[str, Any], key: str) -> object:
    """What must stay as it is for a grant to hold."""
    values = {name: value for name, _, value in written_keys(row)}
    table, _, name = key.partition(".")
    if key == CREDENTIALS:
        named = values.get("build.git"), values.get("serve.image"), values.get("api.url")
        return named, {weights.get("repo") for weights in row.get("weights", ())}
    if table.startswith("weights["):
        return {name: value for name, value in values.items() if name.startswith(f"{table}.")}
    if table == "api" or key == WAIVER:
        return values.get("api.url"), None if key in _TO_FILL_IN else values.get(key)
    if key in ("review", "author_code"):  # These speak of all its files.
        return submission_of(row).get("sha256")
    return values.get("waivers", {}).get(name) if table == "waivers" else values.get(key)


def still_granted(old: dict[str, Any], new: dict[str, Any]) -> dict[str, str]:
    """Those of the row that is replaced, as far as what they allowed is unchanged."""
    held = {key: "" for key in submission_of(old).get("granted", ()) if key != "replace"}
    if old.get("pool") != new["pool"]:
        held.pop("per_author", None)
    if KEY in held:
        held[KEY] = old.get("api", {}).get("key_env", "none")
    if WAIVER in held:
        held[WAIVER] = old.get("waivers", {}).get("untrusted_host", "")
    return {k: v for k, v in held.items() if _granted_part(old, k) == _granted_part(new, k)}


def host_terms(row: Row, intake: Intake, given: dict[str, str]) -> HostGrant:
    """The variable and the waiver's reason that the operator has for the row's address."""
    address = urlsplit(row.api.url).netloc.lower().removesuffix(":443") if row.api else ""
    bound = intake.hosts.get(address, HostGrant())
    key = given.get(KEY, bound.key_env) if row.api else None
    terms = {"key_env": None if key == "none" else key}
    terms["untrusted_host"] = given.get(WAIVER) or bound.untrusted_host
    return validate(terms, HostGrant, place="--grant", hint="Give a variable's name, or a reason.")


def host_values(row: Row, terms: HostGrant) -> dict[str, object]:
    """Where the row must change to have these terms."""
    had = {KEY: row.api and row.api.key_env, WAIVER: row.waivers.untrusted_host}
    wanted = {KEY: terms.key_env, WAIVER: terms.untrusted_host}
    return {key: value for key, value in wanted.items() if value != had[key]}


def host_asks(row: Row, terms: HostGrant, *, is_sealed: bool) -> Iterator[Ask]:
    api, reason = row.api, row.waivers.untrusted_host
    if not terms.untrusted_host and (reason or (api and is_sealed)):
        why = f"{api.host if api else 'the node'} would get the sealed items, and could keep them"
        yield Ask(WAIVER, reason, why, f"{WAIVER}={_TO_FILL_IN[WAIVER]}")
    if api and api.key_env and not terms.key_env:
        why = f"only the operator says which key is sent to {api.host}"
        yield Ask(KEY, api.key_env, why, f"{KEY}={_TO_FILL_IN[KEY]}")
    if api and api.extra and (terms.key_env or api.key_env):
        why = "on the operator's account, a field can buy more, or send the items elsewhere"
        yield Ask("api.extra", api.extra, why, "api.extra")
    if api and api.certificate and (terms.key_env or api.key_env):
        why = "it decides who may pass for the host that gets the operator's key"
        yield Ask("api.certificate", api.certificate, why, "api.certificate")
