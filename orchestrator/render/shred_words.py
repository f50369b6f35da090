"""How a shred is put in words, in a summary, a report and an audit."""

from sealrun.manifests.evidence.node import Shred, Traces


def shred_words(shred: Shred | None) -> str:
    if shred is None or not shred.done:
        return f"NOT SHREDDED ({shred.detail})" if shred else "not yet"
    words = ["shredded"]
    if shred.traces:
        words.append(_search_words(shred.traces))
    if cache := shred.cache:
        count = "unlisted" if cache.files is None else f"{cache.files:,}"
        words.append(f"{count} public files stay in the cache")
    if shred.gpu_free is not None:
        words.append("GPU free" if shred.gpu_free else "GPU STILL BUSY")
    return ", ".join(words)


def _search_words(traces: Traces) -> str:
    gaps, searched = list(traces.gaps), f"{traces.files:,} new files searched"
    if traces.unreadable:
        gaps.append(f"could not read {traces.unreadable:,} files or folders")
    # Version 1 gave no reasons, and had just this one.
    if not traces.complete and not gaps:
        gaps.append("cut short")
    if traces.found:
        verdict = f"TRACE FOUND in {', '.join(traces.found)}"
        return f"{verdict} ({searched}{'; search incomplete: ' if gaps else ''}{'; '.join(gaps)})"
    if gaps:
        return f"search incomplete ({'; '.join(gaps)}; nothing found in the {searched})"
    return f"no trace ({searched})"
