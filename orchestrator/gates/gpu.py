"""The checks of the GPU: nobody else is on it before the launch, and the system is at the hold."""

from sealrun.manifests.evidence.node import GpuUse
from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.gates.checks import Rules, check, rule
from sealrun.runners.agent.wire.node import GPU_SLACK_MIB, Gpu

# Less than any CUDA context takes, and more than the driver's own figure moves.
_LEAST_USE_MIB = 64


def rules(row: Row) -> Rules:
    if not row.hardware.needs.gpus:
        return {}
    return {
        "gpu-is-idle": rule(
            f"before the launch, its cards list no process and have at most {GPU_SLACK_MIB} MiB "
            "in use, unless the row has a waiver",
            most_mib=GPU_SLACK_MIB,
        ),
        "gpu-is-used": rule(
            f"at the hold, a card lists a process of the system's or has {_LEAST_USE_MIB} MiB more "
            "in use than before the launch, unless the row has a waiver",
            least_mib=_LEAST_USE_MIB,
        ),
    }


def _waivable(
    name: str, passed: bool, finding: str, waiver: str | None, hint: str, **evidence: object
) -> Check:
    detail = finding if passed else f"{finding}; allowed: the row has a waiver"
    return check(name, [] if passed or waiver else [finding], detail, hint, **evidence)


def _load(card: Gpu) -> str:
    users = "unknown" if card.users is None else len(card.users)
    memory = "unknown" if card.used_mib is None else f"{card.used_mib:,} MiB"
    state = {True: "is in use", False: "shows no use", None: "cannot be read"}[card.is_busy]
    return f"GPU {card.index} {state} (processes listed: {users}; memory in use: {memory})"


def idle_check(cards: list[Gpu], waiver: str | None) -> Check:
    return _waivable(
        "gpu-is-idle",
        all(card.is_busy is False for card in cards),
        "; ".join(map(_load, cards)),
        waiver,
        "End what uses the card (a desktop counts), choose another node, or add "
        'gpu_idle = "<why>" under [waivers] in the row.',
        used_mib={card.uuid: card.used_mib for card in cards},
    )


def _total(figures: list[int | None]) -> int | None:
    return None if None in figures else sum(filter(None, figures))


def use_of(before: Gpu, now: Gpu | None) -> GpuUse:
    """By the system's own processes where the driver names them, and else by what has changed."""
    if now is None:
        return GpuUse(uuid=before.uuid, used=None, memory_mib=None)
    earlier = {user.pid for user in before.users or []}
    own = [user for user in now.users or [] if user.whose == "sandbox"]
    unplaced = [u for u in now.users or [] if u.whose == "unknown" and u.pid not in earlier]
    # What the listed processes of others hold is not the system's, then or now.
    theirs = _total([u.used_mib for u in now.users or [] if u not in own + unplaced])
    theirs_before = _total([user.used_mib for user in before.users or []])
    more, less = _total([now.used_mib, theirs_before]), _total([before.used_mib, theirs])
    grown = None if more is None or less is None else max(0, more - less)
    if listed := own or unplaced:
        memory = _total([user.used_mib for user in listed])
        return GpuUse(uuid=now.uuid, used=True, memory_mib=grown if memory is None else memory)
    used = None if grown is None else grown >= _LEAST_USE_MIB
    return GpuUse(uuid=now.uuid, used=used, memory_mib=grown)


def used_check(uses: list[GpuUse], waiver: str | None) -> Check:
    used = [use for use in uses if use.used]
    unknown = not used and any(use.used is None for use in uses)
    hint = 'add gpu_used = "<why>" under [waivers] in the row.'
    if used:
        memory = _total([use.memory_mib for use in used])
        amount = "an unknown amount" if memory is None else f"{memory:,} MiB"
        finding = f"the system took {amount} of GPU memory, on {len(used)} of {len(uses)} cards"
    elif unknown:
        finding = "the driver does not say whether the system uses the GPU"
        hint = f"Choose another node, or {hint}"
    else:
        finding = "the system has taken no GPU memory, so it computes on the CPU"
        hint = f"Look in private/system.log of the attempt for why, or {hint}"
    memory_mib = {use.uuid: use.memory_mib for use in uses}
    return _waivable(
        "gpu-is-used", bool(used), finding, waiver, hint, memory_mib=memory_mib, unknown=unknown
    )
