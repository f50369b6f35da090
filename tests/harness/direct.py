"""The harnesses as their users run them, with nothing of sealrun's."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TASKS = Path(__file__).parent / "tasks"


def python_with(packages, script, *arguments, home, cwd=None, **variables):
    """What the script prints. It has these packages, and none of the tests'."""
    # Inspect and dill tell an installed package by this name.
    if not (link := Path(home, "site-packages")).exists():
        link.symlink_to(packages)
    start = f"import site; site.addsitedir({str(link)!r})\n"
    command = [sys.executable, "-I", "-S", "-B", "-c", start + script, *map(str, arguments)]
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "HF_HUB_OFFLINE": "1"} | variables
    done = subprocess.run(command, env=env, cwd=cwd or home, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def inspect_directly(packages, folder, entry, url, *options, model="model", judge_url=None):
    """The log of `inspect eval`, as JSON. Each address ends in /v1."""
    variables = {"SEALED_BASE_URL": url, "SEALED_API_KEY": "none"}
    if judge_url:
        variables |= {"JUDGE_BASE_URL": judge_url, "JUDGE_API_KEY": "none"}
        options += ("--model-role", f"grader=openai-api/judge/{model}")
    with tempfile.TemporaryDirectory() as home:
        copy, logs = shutil.copytree(folder, Path(home, "task")), Path(home, "logs")
        python_with(
            packages,
            "from inspect_ai._cli.main import main; main()",
            *("eval", entry, "--model", f"openai-api/sealed/{model}", *options),
            *("--log-dir", logs, "--log-format", "json", "--display", "none"),
            home=home,
            cwd=copy,
            XDG_CACHE_HOME=str(copy / ".cache"),
            **variables,
        )
        (path,) = logs.glob("*.json")
        log = json.loads(path.read_text())
    assert log["status"] == "success", log["error"]
    return log


def inspect_metrics(log):
    """By the score's name, its reducer, and the metric's name."""
    return {
        (score["name"], score.get("reducer"), name): metric["value"]
        for score in log["results"]["scores"]
        for name, metric in score["metrics"].items()
    }


def lm_eval_directly(packages, folder, name, url, *options, model="model", tokenizer=None, args=""):
    """The results of `lm_eval`, with each task's "samples". The address ends in /v1.

    `name` is a task's, a group's or a YAML file's. Given the folder of a tokenizer, it asks for
    plain completions. `args` go into --model_args.
    """
    if tokenizer:
        options += ("--model", "local-completions")
        own = f"base_url={url}/completions,max_length=1000000000"
        own += f",tokenizer={tokenizer},tokenizer_backend=huggingface"
    else:
        options += ("--model", "local-chat-completions", "--apply_chat_template")
        own = f"base_url={url}/chat/completions"
    with tempfile.TemporaryDirectory() as home:
        copy, logs = shutil.copytree(folder, Path(home, "task")), Path(home, "logs")
        python_with(
            packages,
            "from lm_eval.__main__ import cli_evaluate; cli_evaluate()",
            *("--include_path", ".", "--tasks", name, "--output_path", logs, "--log_samples"),
            *("--model_args", f"model={model},{own},{args}", *options),
            home=home,
            cwd=copy,
            XDG_CACHE_HOME=str(copy / ".cache"),
        )
        (path,) = logs.glob("*/results_*.json")
        results, end = json.loads(path.read_text()), path.stem.removeprefix("results") + ".jsonl"
        files = {task: path.with_name(f"samples_{task}{end}") for task in results["configs"]}
        lines = {task: file.read_bytes().splitlines() for task, file in files.items()}
    return results | {"samples": {task: list(map(json.loads, of)) for task, of in lines.items()}}
