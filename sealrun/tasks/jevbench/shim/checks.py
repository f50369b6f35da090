"""The shim's part of the smoke gate. It shares no arithmetic with the shim that it checks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase

from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.protocol import Call
from sealrun.orchestrator.gates.checks import READ_THE_LOG, Rules, check, rule
from sealrun.protocols.systemone import synthetic
from sealrun.runners.agent.common import Json
from sealrun.tasks.jevbench.shim.client import CASES, Case, NoEvidence, ShimClient
from sealrun.tasks.jevbench.shim.settings import Shim

_FLOAT_ERROR = 1e-9
_ENGINE_FLAGS = (
    "The engine must honour allowed_token_ids. vLLM needs --logprobs-mode processed_logprobs "
    "and --max-logprobs 512; llama.cpp ignores the field."
)


def _rounding(shim: Shim) -> float:
    return _FLOAT_ERROR + (0 if shim.decimals is None else 10**-shim.decimals / 2)


def rules(shim: Shim) -> Rules:
    tolerances, cases = shim.tolerances, f"{len(CASES)} synthetic questions"
    rules = {
        "engine-honours-allowed-tokens": rule(
            "asked for the letters A to Z alone, the engine gives a logprob for each, and for no "
            "other token"
        ),
        "labels-match-the-engine": rule(
            "each label's tokens are the engine's own single-token encodings of it, with and "
            "without a space"
        ),
        "readout-is-exact": rule(
            f"on {cases}, the shim's probabilities are within {_rounding(shim):g} of a "
            "recomputation from the logprobs that it was given",
            tolerance=_rounding(shim),
        ),
        "readout-matches-the-engine": rule(
            f"they are within {tolerances.engine_noise:g}, and that rounding, of a recomputation "
            "from a separate call to the engine",
            tolerance=tolerances.engine_noise,
        ),
        "usage-matches-the-engine": rule(
            "input_tokens is the prompt's length and the engine's count"
        ),
        "over-limit-is-refused": rule(
            f"a prompt of over {shim.context_limit} tokens gets a 422", limit=shim.context_limit
        ),
    }
    if shim.base_model:
        rules["adapter-is-applied"] = rule(
            f"on at least one of {cases}, the total variation between {shim.model!r} and "
            f"{shim.base_model!r} is at least {tolerances.adapter_distance:g}",
            models=[shim.model, shim.base_model],
            distance=tolerances.adapter_distance,
        )
    return rules


@dataclass
class Finding:
    problems: list[str]
    detail: str
    hint: str
    evidence: Json = field(default_factory=dict)


def checks(call: Call, row: Row, shim: Shim) -> list[Check]:
    probes = _Probes(ShimClient(call, row, shim), shim)
    made = []
    for name in rules(shim):
        try:
            found: Finding = getattr(probes, name.replace("-", "_"))()
        except NoEvidence as lack:
            found = Finding([str(lack)], "", READ_THE_LOG, {"see_log": True})
        made.append(check(name, found.problems, found.detail, found.hint, **found.evidence))
    return made


def recompute(
    logprobs: Mapping[int, float], forms: Iterable[Sequence[int]], temperature: float
) -> list[float]:
    """In probability space, where the shim works in log space."""
    try:
        top = max(logprobs.values(), default=0)
        masses = [math.fsum(math.exp(logprobs[token] - top) for token in one) for one in forms]
        weights = [(mass / max(masses)) ** (1 / temperature) for mass in masses]
    except (KeyError, ZeroDivisionError):
        raise NoEvidence("the engine gave no logprob for a label's token") from None
    return [weight / math.fsum(weights) for weight in weights]


def _largest_gap(a: Mapping[str, float], b: Mapping[str, float]) -> float:
    return max(abs(a[key] - b[key]) for key in a)


@dataclass(frozen=True)
class _Probes:
    """One method for each rule, by its name."""

    client: ShimClient
    shim: Shim

    def _forms(self, label: str) -> list[int]:
        encodings = (self.client.tokens(text) for text in (label, f" {label}"))
        return sorted({tokens[0] for tokens in encodings if len(tokens) == 1})

    def _readout(
        self, case: Case, logprobs: Mapping[int, float], forms: Iterable[Sequence[int]]
    ) -> dict[str, float]:
        kind, keys = case.question.type, case.question.labels
        if kind == "noul":
            keys = ["yes", "no"] if self.shim.noul.yes_first else ["no", "yes"]
        shares = recompute(logprobs, forms, getattr(self.shim.temperatures, kind))
        return dict(zip(keys, shares, strict=True))

    def _from_the_engine(self, case: Case, model: str) -> tuple[dict[str, float], int]:
        """Only the prompt and the labels' texts are the shim's."""
        trace, _ = self.client.traced(case)
        forms = [self._forms(label) for label in trace.labels]
        allowed = list({token for one in forms for token in one})
        completed = self.client.completed(model, trace.prompt, allowed)
        return self._readout(case, completed.logprobs, forms), completed.prompt_tokens

    def engine_honours_allowed_tokens(self) -> Finding:
        # Without the shim, which fails on such an engine. No model ranks just these first here.
        allowed = {token for letter in ascii_uppercase for token in self._forms(letter)}
        prompt = self.client.tokens("the parcel was left near the")
        given = self.client.completed(self.shim.model, prompt, list(allowed)).logprobs.keys()
        missing, foreign = len(allowed - given), len(given - allowed)
        problem = (
            f"of {len(allowed)} allowed tokens {missing} are missing, and {foreign} others came"
        )
        return Finding(
            [problem] if missing or foreign else [],
            f"it gave exactly the {len(allowed)} allowed tokens",
            _ENGINE_FLAGS,
        )

    def labels_match_the_engine(self) -> Finding:
        labels = [pair for case in CASES for pair in self.client.traced(case)[0].labels.items()]
        wrong = sorted({text for text, forms in labels if sorted(forms) != self._forms(text)})
        return Finding(
            [f"the engine has other tokens for {', '.join(wrong[:8])}"] if wrong else [],
            f"{len(dict(labels))} labels have the engine's tokens",
            "Set `tokenizer` under [shim] to the weights whose tokenizer the engine loads.",
        )

    def readout_is_exact(self) -> Finding:
        gaps = {}
        for case in CASES:
            trace, given = self.client.traced(case)
            ours = self._readout(case, trace.logprobs, trace.labels.values())
            gaps[case.name] = _largest_gap(ours, given)
        hint = "This is a fault in sealrun's shim, not in the row. Please report it."
        return _within(gaps, _rounding(self.shim), hint)

    def readout_matches_the_engine(self) -> Finding:
        gaps = {
            case.name: _largest_gap(
                self._from_the_engine(case, self.shim.model)[0],
                self.client.answered(case).probabilities or {},
            )
            for case in CASES
        }
        hint = (
            "If the readout is exact and the gap is small, the engine's answers vary from call to "
            "call: raise `engine_noise` under [shim.tolerances]."
        )
        return _within(gaps, self.shim.tolerances.engine_noise + _rounding(self.shim), hint)

    def usage_matches_the_engine(self) -> Finding:
        problems = []
        for case in CASES:
            reported = (self.client.answered(case).usage or {}).get("input_tokens")
            sent = len(self.client.traced(case)[0].prompt)
            counted = self._from_the_engine(case, self.shim.model)[1]
            if not reported == sent == counted:
                problems.append(
                    f"the {case.name} has {sent} tokens, but the shim reports {reported} "
                    f"and the engine {counted}"
                )
        hint = "The engine must take the token ids as they are, and neither add nor cut any."
        return Finding(problems[:1], f"the counts agree on {len(CASES)} questions", hint)

    def over_limit_is_refused(self) -> Finding:
        # No tokenizer joins digits that a space parts.
        long = Case("over-limit", "7 " * (self.shim.context_limit + 1), synthetic.noul())
        exchange = self.client.asked(long)
        problem = f"it got {exchange.status or exchange.error}, not 422"
        if exchange.status == 422:
            return Finding([], "it got 422", "")
        return Finding([problem], "", READ_THE_LOG, {"see_log": True})

    def adapter_is_applied(self) -> Finding:
        distances = {}
        for case in CASES:
            tuned, _ = self._from_the_engine(case, self.shim.model)
            base, _ = self._from_the_engine(case, self.shim.base_model or "")
            distances[case.name] = math.fsum(abs(tuned[key] - base[key]) for key in tuned) / 2
        largest, least = max(distances.values()), self.shim.tolerances.adapter_distance
        detail = f"the total variation from the base model is up to {largest:.4f}"
        return Finding(
            [f"{detail}, under {least:g}"] if largest < least else [],
            detail,
            "The adapter changes nothing. Check its files, that the engine loads it under the name "
            "of `model` in [shim], and that the engine supports its target modules.",
            {"total_variation": distances},
        )


def _within(gaps: dict[str, float], tolerance: float, hint: str) -> Finding:
    worst = max(gaps, key=gaps.__getitem__)
    detail = f"the largest gap is {gaps[worst]:.2g}, on the {worst}"
    problems = [f"{detail}; {tolerance:g} is allowed"] if gaps[worst] > tolerance else []
    return Finding(problems, detail, hint, {"gaps": gaps})
