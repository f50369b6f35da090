"""What `seal` prints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sealrun.manifests.io.terminal_text import shown_path
from sealrun.orchestrator.render.wording import counted

_MOST_NAMED = 12
_OWN_LIMIT = "  a reply may be as long as the task allows, or else up to 32,768 tokens"


def _some(names: list[str]) -> str:
    more = f", and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _by(key: str, counts: dict[str, int]) -> str:
    return f"  by {key}: {_some([f'{count:,} {name}' for name, count in sorted(counts.items())])}"


def scorer_lines(done: Mapping[str, Any]) -> list[str]:
    packages = [f"{name} {version}" for name, version in done.get("scorer_packages", {}).items()]
    told = {
        "sealed as the scorer, and published by `reveal`": done.get("scorer_files"),
        "sealed by name alone": done.get("scorer_names"),
        "packages pinned": packages,
        "the scorer reached for these, and never gets them": done.get("scorer_denied"),
    }
    return [f"  {what}: {', '.join(names)}" for what, names in told.items() if names]


def _of_trial(trial: Mapping[str, Any]) -> list[str]:
    judged = f", and {trial['judge_requests']:,} to the judge" if trial["judge_requests"] else ""
    limit = trial["max_tokens"]
    return [
        f"  task: {trial['entry']}, run by {trial['harness']}",
        f"  folder: {counted(trial['files'], 'file')}, {trial['bytes']:,} bytes",
        f"  tried on a dummy model: {counted(trial['requests'], 'request')}{judged}",
        f"  a reply may have {limit:,} tokens" if limit else _OWN_LIMIT,
        "  metrics, the headline first; these names are published:",
        *(f"    {one['name']} ({', '.join(one['given_as'])})" for one in trial["metrics"]),
        *trial["notes"],
    ]


def _told(sealed: Mapping[str, Any]) -> list[str]:
    if "trial" in sealed:
        return _of_trial(sealed["trial"])
    counts = {"tier": sealed["tiers"], "split": sealed["splits"]} | sealed["groups"]
    lines = [_by(key, found) for key, found in counts.items()]
    if chat := sealed.get("chat"):
        fixed = (f"{key} {value}" for key, value in chat.items() if value is not None)
        lines.append(f"  fixed: {', '.join(fixed)}")
        if chat["max_tokens"] is None:
            lines.append("  each model may use its context, up to 32,768 tokens")
    lines += scorer_lines(sealed)
    if sealed["unsent"]:
        lines.append(f"  not sent: {', '.join(key[:80] for key in sealed['unsent'][:100])}")
    assumed = sealed["assumed"].items()
    return lines + [f"Assumed for {count:,} of them: {text}." for text, count in assumed]


def sealed_text(sealed: Mapping[str, Any]) -> str:
    lines = [
        f"Sealed {counted(sealed['items'], 'item')} ({sealed['with_gold']:,} with gold; "
        f"{len(sealed['long_positions']):,} very long) in {shown_path(Path(sealed['dir']))}.",
    ]
    if package := sealed["task"]["package"]:
        lines.append(f"  task: {sealed['task']['name']}, pinned as {package}")
    if sealed["concurrency"] > 1:
        lines.append(f"  every row may see {sealed['concurrency']:,} items at once")
    if judge := sealed["judge"]:
        lines.append(
            f"  judge: {judge['row']}, pinned as {judge['terms']['model']} at "
            f"{judge['terms']['url']}; each measurement sends it items, gold and answers"
        )
    if sealed["throughput"]:
        lines.append("  each measurement on a node ends with a throughput pass")
    if types := sealed.get("types"):
        lines.append(_by("type", types))
    if assets := sealed.get("asset_sizes"):
        lines.append(f"  with assets: {assets['items']:,}")
    return "\n".join([*lines, *_told(sealed), f"sha256 of the plaintext: {sealed['sha256']}"])


def dry_run_text(tried: Mapping[str, Any]) -> str:
    lines = [
        f"Would seal {counted(tried['items'], 'item')} ({tried['with_gold']:,} with gold). "
        "Nothing was sealed.",
        *_told(tried),
        f"\nThe first request, to POST {tried['route']}. A row gives its own `model`.",
        tried["body"],
    ]
    for message in tried["request"].get("messages", ()):
        if isinstance(content := message.get("content") or "", list):
            content = "\n".join(part.get("text") or f"({part.get('type')})" for part in content)
        lines += [f"\n[{message['role']}]", content]
    if (gold := tried["first_target"]) is not None:
        shown = ", ".join(map(str, gold)) if isinstance(gold, list) else gold
        never = "" if "trial" in tried else ", which is never sent"
        lines.append(f"\nIts gold{never}: {shown}")
    return "\n".join(lines)
