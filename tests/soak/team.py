"""A team at work under a seed: it measures, crashes, edits files, seals again and merges clones.
It rolls back and cleans, and resumes and reaps from the other clone.

Afterwards each signed statement is held against what the toy server itself did and saw.
"""

import json
import random
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from tests.evidence import operator
from tests.lab import SECRET, Lab, make_items
from tests.soak.items import concurrency_of

BROKEN = (
    "false scores",
    "false claims of a first showing",
    "attempts lost in a merge",
    "receipts that count too few items",
    "attempts ended by another clone within their lease",
    "attempts that lost replies",
    "clones with plaintext in a commit",
)
# Items differ in length, since the toy's answer depends on it.
ITEMS = [item | {"state": item["state"] + "." * (n % 5)} for n, item in enumerate(make_items(24))]
KILLS = ("after:exposed", "after:stream", "before:streamed", "after:determinism", "after:shredded")
KILLS += ("after:batch#1", "after:batch#2", "after:batch#3", "before:kept-replies", "before:closed")


def _prediction(item):
    """The toy server's rule, worked out again."""
    question = item["question"]
    if question["type"] == "noul":
        return "yes"
    return item["labels"][len(json.dumps(item["state"])) % len(item["labels"])]


def _all_right(attempt, gold):
    def change(lines):
        for line in lines:
            line.update(prediction=gold[line["position"] - 1], ok=True, outcome="answered")

    operator.edit_lines(attempt / "private/raw.jsonl", change)


EDITS = {
    "nothing": lambda attempt, gold: None,
    "predictions": _all_right,
    "replies": lambda a, _: operator.edit_lines(
        a / "private/raw.jsonl", lambda ls: [x.update(reply=ls[0]["reply"]) for x in ls]
    ),
    "results removed": lambda a, _: (a / "private/raw.jsonl").unlink(),
    "checkpoint removed": lambda a, _: (a / "private/checkpoint.json").unlink(),
    "journal cut": lambda a, _: operator.cut_lines(a / "journal.jsonl", '"step":"hold"'),
    "pins": lambda a, _: operator.edit_json(a / "pins/pool.json", public=True),
}


@dataclass
class Made:
    """An attempt, as the soak itself saw it."""

    row: str
    number: int
    pool: str
    # The sealed texts that reached the server.
    seen: set
    # The replies that had arrived, unless the soak edited them.
    replies: list
    resumes: int | None = None


def _replies(attempt):
    return [(line["task_id"], line["reply"]) for line in attempt.raw]


class Team:
    def __init__(self, folder, seed):
        self._draw = random.Random(seed)
        self.home = Lab(folder / "workspace")
        self.pools = {"secret": ITEMS[:12]}
        self._seed = seed
        self.home.seal(ITEMS[:12], "secret", "--concurrency", concurrency_of(seed))
        for name in ("one", "two"):
            self.home.row(name, tables=operator.PRICED, weights=True)
            self.home.run("pin", name)
        # Each row's weights, which a new name or a README does not change.
        self.weights = {"one": "one", "two": "two"}
        operator.commit(self.home)
        self.labs = [self.home, operator.clone(self.home, "clone")]
        self.made, self.did, self._found = [], [], Counter(dict.fromkeys(BROKEN, 0))
        # The attempts that a rollback destroyed.
        self._destroyed = set()

    def work(self, attempts):
        others = [self._reseal, self._rename, self._merge, self._roll_back, self._clean]
        for _ in range(attempts * 4):
            if len(self.made) < attempts:
                self._do(
                    self._draw.choice([self._measure] * 5 + others), self._draw.choice(self.labs)
                )
        self._merge(self.labs[1])
        self._merge(self.home)

    def _do(self, action, *arguments):
        self.did.append(action.__name__.lstrip("_"))
        self._found[f"did {self.did[-1]}"] += 1
        action(*arguments)

    def _other(self, lab):
        return next(other for other in self.labs if other is not lab)

    def _known(self, lab, folder, names):
        return self._draw.choice([name for name in names if (lab.root / folder / name).exists()])

    def _measure(self, lab):
        row, pool = self._known(lab, "rows", self.weights), self._known(lab, "pools", self.pools)
        self._attempt(lab, row, pool, *["--again", "a soak"] * (self._draw.random() < 0.4))

    def _resume_in_the_other_clone(self, lab, row, pool):
        self._merge(other := self._other(lab))
        self._attempt(other, row, pool, "--resume")

    def _attempt(self, lab, row, pool, *options):
        draw, line = self._draw, ["measure", row, "--pool", pool, *options]
        before, record = (
            set(lab.root.glob("runs/*/[0-9]*")),
            lab.root / "pools" / pool / "pool.json",
        )
        as_sealed = record.read_bytes()
        if draw.random() < 0.1:
            operator.edit_json(record, public=True)
        if draw.random() < 0.6:
            process = lab.start(*line, module="tests.crashing", env={"KILL_AT": draw.choice(KILLS)})
            assert "Traceback" not in lab.finish(process, None).stderr
        else:
            lab.run(*line, expect=None)
        record.write_bytes(as_sealed)
        for path in set(lab.root.glob("runs/*/[0-9]*")) - before:
            attempt = lab.attempt(int(path.name), row)
            seen = {self.pools[pool][line["position"] - 1]["state"] for line in attempt.raw}
            made = Made(row, int(path.name), pool, seen, _replies(attempt))
            self.made.append(made)
            if not (path / "receipt.json").exists():
                endings = [
                    self._edit,
                    self._edit,
                    self._clean_first,
                    self._reap_from_the_other_clone,
                ]
                self._do(draw.choice([*endings, self._adopt]), lab, made)
            lab.run("reap", expect=None)
            with suppress(FileNotFoundError, KeyError):
                made.seen |= set(attempt.seen)
            with suppress(FileNotFoundError):
                made.resumes = attempt.receipt["links"]["resumes"]
                if attempt.receipt["status"] == "interrupted" and draw.random() < 0.8:
                    self._do(self._resume_in_the_other_clone, lab, row, pool)

    def _edit(self, lab, made):
        self.did.append(edit := self._draw.choice(list(EDITS)))
        gold = [str(item["expected"]) for item in self.pools[made.pool]]
        with suppress(FileNotFoundError):
            EDITS[edit](lab.attempt(made.number, made.row).path, gold)
        made.replies = made.replies if edit == "nothing" else []

    def _clean_first(self, lab, made):
        self._clean(lab)

    def _reap_from_the_other_clone(self, lab, made):
        self._merge(other := self._other(lab))
        attempt = other.attempt(made.number, made.row)
        steps, ended = attempt.steps, other.reap(expect=None)
        what = other.workspace.relative(attempt.path)
        touched = [one for one in ended if one["what"] == what and one["result"] != "left alone"]
        self._found[BROKEN[4]] += bool(touched) or attempt.steps != steps
        if self._draw.random() < 0.5:
            with operator.later(days=1):
                other.run("reap", expect=None)

    def _adopt(self, lab, made):
        self._clean(lab)
        self._merge(other := self._other(lab))
        with operator.later(days=1):
            other.run("reap", "--adopt", expect=None)
        self._merge(lab)

    def _clean(self, lab):
        operator.commit(lab)
        operator.clean(lab)

    def _roll_back(self, lab):
        """Undoes what is not committed, measures as if nothing had happened, and then mends it."""
        before = set(lab.root.glob("runs/*/[0-9]*/receipt.json"))
        operator.commit(lab)
        newest = operator.git(lab.root, "rev-parse", "HEAD").strip()
        operator.git(lab.root, "reset", "-q", "--hard", "HEAD~")
        operator.git(lab.root, "clean", "-qfd")
        gone = {(p.parent.parent.name, int(p.parent.name)) for p in before if not p.exists()}
        count = len(self.made)
        if gone:
            self._measure(lab)
        if len(self.made) == count and self._draw.random() < 0.3:
            operator.git(lab.root, "reset", "-q", "--hard", newest)
        else:
            self._destroyed |= gone
            lab.run("reap", "--lost", "a soak", expect=None)

    def _reseal(self, lab):
        """From files in the workspace, which stay there."""
        name, start = f"pool{len(self.pools)}", self._draw.choice((0, 0, 3, 8, 12))
        items = self.pools[name] = [
            item | {"id": f"zq-id-{name}-{n}", "expected": self._draw.choice(item["labels"])}
            for n, item in enumerate(self._draw.sample(ITEMS[start : start + 12], 12))
        ]
        asked, gold = lab.root / f"{name}.json", lab.root / f"{name}.csv"
        asked.write_text(json.dumps([item | {"expected": None} for item in items]))
        gold.write_text("id,expected\n" + "".join(f"{i['id']},{i['expected']}\n" for i in items))
        concurrency = concurrency_of(f"{self._seed} {name}")
        lab.run("seal", asked, "--gold", gold, "--pool", name, "--concurrency", concurrency)

    def _rename(self, lab):
        old, new = self._known(lab, "rows", self.weights), f"row{len(self.weights)}"
        shutil.copytree(lab.root / "rows" / old, lab.root / "rows" / new)
        (lab.root / "rows" / new / "weights/README.md").write_text(new)
        lab.run("pin", new)
        self.weights[new] = self.weights[old]

    def _merge(self, lab):
        operator.pull(lab, self._other(lab))

    def findings(self):
        """Judged in a new clone, which has only what was committed."""
        operator.commit(self.home)
        judge = operator.clone(self.home, f"judge{len(list(self.home.root.parent.iterdir()))}")
        found, sent, seen_before = self._found.copy(), {}, {}
        for made in self.made:
            key, earlier = (made.row, made.number), sent.setdefault(self.weights[made.row], set())
            # A resumed run is one showing.
            seen_before[key] = seen_before[made.row, made.resumes] if made.resumes else {*earlier}
            earlier |= made.seen
            found["attempts"] += 1
            if key in self._destroyed:
                found["ended in a rollback"] += 1
            else:
                self._judge(judge, made, seen_before[key], found)
        audit, there = judge.run("audit", expect=None), len(self.made) - len(self._destroyed)
        found[BROKEN[2]] = int(audit["attempts"] != there or not audit["clean"])
        for history in map(operator.committed, self.labs):
            found[BROKEN[6]] += any(t in history for t in (SECRET.encode(), b"zq-id", b'"task_id"'))
        return found

    def _judge(self, judge, made, earlier, found):
        attempt, items = judge.attempt(made.number, made.row), self.pools[made.pool]
        report = judge.run("report", attempt.path, expect=None).json
        found[f"ended {report.get('status', 'without a report')}"] += 1
        found[BROKEN[0]] += self._is_false(report.get("score"), items)
        sealed = {item["state"] for item in items if item["split"] != "open"}
        claim = report.get("claims", {}).get("exposure", {}).get("lines", [])
        says_unseen = operator.UNSEEN in claim or "The pool is public." in claim
        found[BROKEN[1]] += says_unseen and bool(sealed & earlier)
        receipt = attempt.receipt
        if receipt["fault"] != "evidence" and not made.resumes:
            found[BROKEN[3]] += receipt["items"]["released"] < len(made.seen)
        if made.replies:
            judge.run("compare", attempt.path, attempt.path, expect=None)
            found[BROKEN[5]] += _replies(attempt)[: len(made.replies)] != made.replies

    def _is_false(self, score, items):
        if not score or not score["complete"] or score["accuracy"] is None:
            return False
        right = sum(_prediction(item) == str(item["expected"]) for item in items)
        return round(score["accuracy"] * 12) != right


def episode(folder, seed, attempts=5):
    team = Team(folder, seed)
    try:
        team.work(attempts)
        return team.findings(), json.dumps(team.did)
    finally:
        for lab in team.labs:
            lab.clean_up()
