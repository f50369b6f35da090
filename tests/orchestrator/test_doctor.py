"""`sealrun doctor` finds each thing that is wrong, and says how to mend it."""

import pyrage


def not_ok(ran):
    found = [f for f in ran["findings"] if f["state"] != "ok"]
    assert all(finding["mend"] for finding in found)
    return {(finding["subject"], finding["state"]) for finding in found}


def test_a_new_workspace_with_one_sandbox_is_healthy(lab, sandbox):
    ran = lab.run("doctor")
    assert ran["healthy"]
    assert (("node local docker", "warning") in not_ok(ran)) == (sandbox == "bubblewrap")


def test_no_problem_hides_another(lab, tmp_path):
    lab.row("broken", top="no_such_key = 1")
    (lab.root / "keys" / "pool.key").write_text(str(pyrage.x25519.Identity.generate()))
    (lab.root / "keys" / "signing.key").chmod(0o644)
    (lab.root / "runs" / "ghost" / "001").mkdir(parents=True)
    lab.add_node("cloud", {"kind": "verda", "client_id_env": "SEALRUN_TEST_UNSET"})
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho No permission for a new namespace >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    lab.env["PATH"] = str(tmp_path)
    ran = lab.run("doctor", expect=2)
    problems = "pool key, pool demo, rows, evidence, node cloud, node local bubblewrap"
    assert not_ok(ran) >= {(subject, "problem") for subject in problems.split(", ")}
    assert ("signing key", "warning") in not_ok(ran)
    assert "SEALRUN_TEST_UNSET" in ran.stderr


def test_remote_nodes_are_asked_and_nothing_is_created(lab, ssh_host, rent_from):
    host, verda = ssh_host(docker=False), rent_from("verda")
    assert {("node own docker", "warning"), ("node verda", "warning")} <= not_ok(lab.run("doctor"))
    assert (verda.creates, list((host.disk / "var/tmp").iterdir())) == ([], [])
    host.change_host_key()
    lab.env |= dict.fromkeys(verda.environment(), "not-a-credential")
    found = not_ok(lab.run("doctor", expect=2))
    assert {("node own", "problem"), ("node verda", "problem")} <= found
