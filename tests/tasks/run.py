#!/usr/bin/env python3
"""Scores coding agents on sets of tasks, on an OpenAI-compatible server or mm's built-in engine.

Every agent gets the same caps and temperature 0. Its commands run unapproved, so it is confined
with bubblewrap: it can write only to a copy of the project. It keeps the network, for the server.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

from agents import AGENTS, BUILTIN, Agent, Work
from box import Box

HERE = Path(__file__).resolve().parent


@dataclass
class Task:
    """A table of a set's TOML file. Keys before the first table hold for all of its tasks."""

    name: str
    # The directory, beside the set, of which the task gets a fresh copy.
    project: str
    question: str
    # A shell script that changes the copy first, such as by planting a bug.
    setup: str = ""
    # The task is solved if the agent's last message matches this,
    answer: str = ""
    # or else if this Python succeeds in the project afterwards.
    check: str = ""
    # A shell script that solves the task, for --verify.
    solution: str = ""
    # The command that the agent mm-until has to make pass.
    until: str = ""

    def begin(self, box: Box) -> None:
        box.reset(HERE / self.project)
        self.run_script(box, self.setup)

    def run_script(self, box: Box, script: str) -> None:
        if (done := box.run(["sh", "-ec", script])).returncode != 0:
            raise SystemExit(f"a script of {self.name} failed: {done.stdout}")

    def is_solved(self, box: Box, last_message: str = "") -> bool:
        if self.answer:
            return bool(re.search(self.answer, last_message))
        return box.run(["timeout", "60", "python3", "-c", self.check]).returncode == 0


def load(name: str) -> list[Task]:
    document = tomllib.loads((HERE / f"{name}.toml").read_text())
    tables = {key: value for key, value in document.items() if isinstance(value, dict)}
    shared = {key: value for key, value in document.items() if key not in tables}
    return [Task(name=key, **(shared | table)) for key, table in tables.items()]


def converse(agent: Agent, task: Task, options: argparse.Namespace, box: Box, log: Path) -> Work:
    command = box.command([*agent.command(options, task.until), task.question])
    work, start = Work(), time.monotonic()
    with (
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process,
        log.open("wb") as events,
    ):
        deadline = threading.Timer(options.timeout, process.kill)
        deadline.start()
        try:
            for line in process.stdout or []:
                events.write(line)
                # The deadline may cut the last line short.
                if line.endswith(b"\n"):
                    agent.note(json.loads(line), work)
                if work.calls == options.max_calls:
                    break
        finally:
            deadline.cancel()
            process.kill()
    work.seconds = time.monotonic() - start
    agent.forget(box, options)
    return work


def score(name: str, tasks: list[Task], options: argparse.Namespace, box: Box) -> None:
    agent, solved, total = AGENTS[name], 0, Work()
    box.reset()
    with agent.running(box, options):
        for task in tasks:
            task.begin(box)
            log = options.logs / f"{name}.{task.name}.jsonl"
            work = converse(agent, task, options, box, log)
            passed = task.is_solved(box, work.last_message)
            report(name, task.name, "pass" if passed else "FAIL", work)
            solved += passed
            total.calls += work.calls
            total.seconds += work.seconds
            total.read += work.read
            total.written += work.written
    report(name, "all", f"{solved}/{len(tasks)}", total)


def report(agent: str, task: str, verdict: str, work: Work) -> None:
    print(
        f"{agent:15} {task:18} {verdict:5} {work.calls:4} calls {work.seconds:7.1f} s"
        f" {work.read:7} tokens read {work.written:6} written",
        flush=True,
    )


def verify(task: Task, box: Box) -> bool:
    """Whether the task is unsolved at first, and solved by its solution if it has one."""
    task.begin(box)
    problem = "passes unsolved" if task.is_solved(box) else ""
    if task.solution:
        task.run_script(box, task.solution)
        problem = problem or ("" if task.is_solved(box) else "fails with its solution")
    print(f"{task.name:18} {problem or 'ok'}", flush=True)
    return not problem


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    sets = sorted(file.stem for file in HERE.glob("*.toml"))
    add("server", nargs="?", help=f"a URL such as http://localhost:8080/v1, or {BUILTIN}")
    add("model", nargs="?", help=f"as the server names it; for {BUILTIN}, a GGUF file")
    add("--sets", nargs="+", choices=sets, default=["small", "steps"], help="which tasks")
    add("--only", nargs="+", metavar="TASK", help="only these tasks of the sets")
    add("--verify", action="store_true", help="check the tasks themselves, without an agent")
    add("--agents", nargs="+", choices=AGENTS, default=["mm"], help="whom to score")
    add("--provider", default="llamacpp", help="the kind of server at the URL, for mm")
    add("--mm", default="mm", help="the mm program, with mmd beside it")
    add(
        "--mm-args", type=shlex.split, default=[], help="more for `mm ask`: --mm-args='--think off'"
    )
    add("--mm-settings", type=json.loads, default={}, help="more settings for mm, as JSON")
    add("--llama-server", default="llama-server", help="the program of the built-in engine")
    add("--tune", action="store_true", help="run `mm engine tune` before the clock starts")
    add("--pi", default="pi", help="the pi program")
    add("--window", type=int, default=8192, help="the server's window")
    add("--max-tokens", type=int, default=4096, help="for one answer")
    add("--max-calls", type=int, default=25, help="model calls for one task")
    add("--timeout", type=float, default=900, help="seconds for one task")
    add("--box", type=Path, help="keep the agents' home here, and with it what was tuned")
    add("--logs", type=Path, default=Path("target/tasks"), help="where each attempt's events go")
    options = parser.parse_args()

    def program(name: str) -> str:
        return os.path.abspath(shutil.which(name) or parser.error(f"cannot find {name}"))

    program("bwrap")
    options.files = []
    if options.verify:
        return options
    if not options.model:
        parser.error("name a server and a model")
    if options.server == BUILTIN:
        if "pi" in options.agents:
            parser.error("pi needs a server's URL")
        if not os.path.isfile(options.model):
            parser.error(f"{options.model} is no file")
        options.model = os.path.realpath(options.model)
        options.llama_server = program(options.llama_server)
        options.files += [options.model, options.llama_server]
    if "pi" in options.agents:
        options.pi = program(options.pi)
    if set(options.agents) != {"pi"}:
        options.mm = os.path.realpath(program(options.mm))
        options.files.append(options.mm)
    return options


def main() -> None:
    options = parse_options()
    tasks = [task for name in options.sets for task in load(name)]
    if unknown := set(options.only or []) - {task.name for task in tasks}:
        raise SystemExit(f"the sets have no task {', '.join(sorted(unknown))}")
    tasks = [task for task in tasks if not options.only or task.name in options.only]
    with tempfile.TemporaryDirectory() as scratch:
        box = Box((options.box or Path(scratch)).resolve() / "box", options.files)
        if options.verify:
            sys.exit([verify(task, box) for task in tasks].count(False) > 0)
        options.logs.mkdir(parents=True, exist_ok=True)
        for name in options.agents:
            score(name, tasks, options, box)


if __name__ == "__main__":
    main()
