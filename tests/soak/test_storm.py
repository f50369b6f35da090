"""The soak's counts of what was left behind can each be other than zero."""

from tests.soak import storm


def test_each_broken_promise_is_counted(tmp_path, monkeypatch):
    # A controller that shows an item to the smoke gate.
    (tmp_path / "sitecustomize.py").write_text(
        f"from sealrun.protocols import gates\ngates.WORDS[2] = {storm.SECRET!r}\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    def tamper(lab, provider):
        lab.end_watchdogs()
        (provider.hosts[0].disk / "var/log/careless").write_text(storm.SECRET)
        (lab.attempt(1).path / "journal.jsonl").write_text("\n")

    faults = dict.fromkeys(storm.choose(0)) | {"provider": "verda", "sandbox": "bubblewrap"}
    found = storm.weather(tmp_path, faults | {"kill": "after:stream"}, tamper)
    assert all(found[name] for name in storm.BROKEN[:4]), found
