"""The reference: transformers and PEFT on /out/task.json. It shares no code with the shim."""

import json
from itertools import product
from pathlib import Path
from string import ascii_uppercase

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer


def text(value):
    compact = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return value if isinstance(value, str) else "" if value is None else compact


def options_of(question):
    """Each is the answer's key, the name shown and the description."""
    criteria = question.get("criteria") or {}
    if question["type"] == "noul":
        return [("yes", "Yes", criteria.get("true")), ("no", "No", criteria.get("false"))]
    named = criteria.items() if question["type"] == "choice" else enumerate(criteria)
    return [(str(name), str(name), about) for name, about in named]


def labels_of(tokenizer):
    """Enough for SmolLM2, whose prompts end in a newline that joins no letter."""
    codes = [*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))]
    encoded = {code: tokenizer([code, f" {code}"], add_special_tokens=False) for code in codes}
    return [
        (code, [ids[0] for ids in both.input_ids if len(ids) == 1])
        for code, both in encoded.items()
        if len(both.input_ids[0]) == 1
    ]


def main():
    task = json.loads(Path("/out/task.json").read_text())
    tokenizer = AutoTokenizer.from_pretrained("/models/base")
    base = AutoModelForCausalLM.from_pretrained("/models/base", dtype=torch.float32)
    model, labels, results = (
        PeftModel.from_pretrained(base, "/models/adapter"),
        labels_of(tokenizer),
        {},
    )

    @torch.no_grad()
    def probabilities(ids, options):
        shares = model(torch.tensor([ids]), logits_to_keep=1).logits[0, -1].double().softmax(-1)
        masses = [shares[forms].sum().item() for _, forms in labels[: len(options)]]
        return {option[0]: mass / sum(masses) for option, mass in zip(options, masses, strict=True)}

    for item in task["items"]:
        options = options_of(item["question"])
        lines = [
            f"{label}. {name}" + (f": {text(about)}" if text(about) else "")
            for (label, _), (_, name, about) in zip(labels, options, strict=False)
        ]
        user = task["user"].format(
            state=text(item["state"]),
            instructions=text(item["question"]["instructions"]),
            options="\n".join(lines),
        )
        chat = [{"role": "system", "content": task["system"]}, {"role": "user", "content": user}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        results[item["id"]] = {"tokens": len(ids), "probs": probabilities(ids, options)}
        with model.disable_adapter():
            results[item["id"]]["without_adapter"] = probabilities(ids, options)
    Path("/out/reference.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
