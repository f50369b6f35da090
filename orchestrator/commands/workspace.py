"""`init` and `rekey`: making a workspace and its keys, and replacing the signing key on record."""

import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyrage

from sealrun.manifests import git
from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence.facts import KeyReplaced
from sealrun.manifests.evidence.key_history import endorse, key_on_record
from sealrun.manifests.evidence.ledger import LEDGER_FILE
from sealrun.manifests.evidence.signing import PublicKey, Signer
from sealrun.manifests.inputs.settings import NEWEST_EDITION
from sealrun.manifests.io.files import write_file
from sealrun.manifests.progress import warn
from sealrun.manifests.replies import keep_older_replies
from sealrun.manifests.workspace import SETTINGS_FILE, Workspace
from sealrun.orchestrator.commands.seal import seal
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.pools import Source

_SETTINGS = """\
version = 1
# Part of the name of everything that this workspace rents.
id = "{id}"
# Of the bundled scoring profiles. An upgrade of sealrun leaves it as it is.
profile_edition = {edition}

# Of the board and its site.
# title = "Our leaderboard"

# The node for rows that name none.
# node = "gpu"

[budget]
attempt_usd = 10
total_usd = 100

# [intake]
# pool = "october"  # for new submissions
# per_author = 3
# url = "https://example.org/board"  # where to open a pull request

# [nodes.gpu]
# kind = "verda"    # reads VERDA_CLIENT_ID and VERDA_CLIENT_SECRET
"""
_MAKEFILE = """\
SEALRUN ?= sealrun
# Passed through the environment, so that no value is ever read as shell code.
export ROW ROWS POOL NODE PARALLEL BUDGET
OPTIONS = "$$ROW" $(if $(POOL),--pool "$$POOL") $(if $(NODE),--node "$$NODE")

.PHONY: measure smoke retry campaign audit
measure smoke retry:
\t$(if $(ROW),,$(error Name a row, as in: make $@ ROW=demo))
\t@$(SEALRUN) $@ $(OPTIONS)

campaign:
\t$(if $(POOL),,$(error Name a pool, as in: make $@ POOL=draw PARALLEL=4 BUDGET=200))
\t@set -f; $(SEALRUN) campaign $${ROWS:---all} --pool "$$POOL" --parallel "$${PARALLEL:-1}" \\
\t\t$(if $(BUDGET),--budget "$$BUDGET") $(if $(NODE),--node "$$NODE")

audit:
\t@$(SEALRUN) audit
"""


def init(folder: Path) -> Workspace:
    """Adds what is missing and changes nothing that is there, so it is safe to run again."""
    workspace = Workspace(folder)
    for part in (workspace.rows, workspace.pools, workspace.runs):
        part.mkdir(parents=True, exist_ok=True)
    with workspace.locked():
        git.write_rules(workspace.root)
        _make_keys(workspace)
        workspace.copy_number()
        if not (workspace.root / "Makefile").exists():
            write_file(workspace.root / "Makefile", _MAKEFILE.encode())
        bundled.install(workspace.rows / "demo")
    for key in (workspace.signing_key, workspace.pool_key):
        if not key.exists():
            warn(f"{key} is missing. Copy it from your backup, or from a colleague.")
    with suppress(BadEvidence), workspace.locked_ledger() as ledger:
        keep_older_replies(workspace, ledger)
    if not (workspace.pools / "demo").exists():
        seal(workspace, Source([bundled.DEMO_ITEMS]), "demo", public=True)
    # Last, since this file is what makes the folder a workspace.
    if not (workspace.root / SETTINGS_FILE).exists():
        settings = _SETTINGS.format(id=secrets.token_hex(4), edition=NEWEST_EDITION)
        write_file(workspace.root / SETTINGS_FILE, settings.encode())
    return workspace


def _make_keys(workspace: Workspace) -> None:
    workspace.signing_key.parent.mkdir(mode=0o700, exist_ok=True)
    if not workspace.signing_pub.exists():
        if not workspace.signing_key.exists():
            if (workspace.root / LEDGER_FILE).exists():
                cause = "is missing, and a new key would not match this workspace's receipts"
                raise BadInput(cause, place=workspace.signing_key, hint="Restore your backup.")
            write_file(workspace.signing_key, Signer.generate().pem(), mode=0o600)
        write_file(workspace.signing_pub, Signer.load(workspace.signing_key).public.pem())
    if not (workspace.pool_pub.exists() or workspace.pool_key.exists()):
        identity = pyrage.x25519.Identity.generate()
        write_file(workspace.pool_key, f"{identity}\n".encode(), mode=0o600)
        write_file(workspace.pool_pub, f"{identity.to_public()}\n".encode())


def rekey(workspace: Workspace, why: str) -> KeyReplaced:
    """The old public keys stay in signing.pub, below the new one, so old receipts still verify."""
    if not why.strip():
        raise BadInput("--why is empty", hint="Say why the key is replaced; it is published.")
    # Without a key, no loss could be put on record.
    with workspace.locked_ledger(even_if_rolled_back=True) as ledger:
        if live := [folder for folder in workspace.attempts() if folder.is_live()]:
            raise BadInput("is running under the old key", place=live[0].path, hint="Let it end.")
        new, endorsement = Signer.generate(), None
        with suppress(BadInput):
            if workspace.signer.public.id == key_on_record(ledger, workspace.public_key):
                endorsement = endorse(workspace.signer, new.public)
        new = replace(new, retired=tuple(PublicKey(old.key) for old in workspace.public_key.every))
        # If this is cut short, running it again replaces the half-made key as a lost one.
        write_file(workspace.signing_pub, new.public.pem())
        write_file(workspace.signing_key, new.pem(), mode=0o600)
        fact = KeyReplaced(
            key_id=new.public.id,
            retired=[old.id for old in new.retired],
            why=why.encode(errors="replace").decode(),
            endorsement=endorsement,
        )
        Workspace(workspace.root).read_ledger().add(fact, new)
    return fact
