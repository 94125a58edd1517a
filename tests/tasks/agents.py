"""How each agent is set up, asked and understood."""

import json
import subprocess
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from box import Box

Json = dict[str, Any]
BUILTIN = "builtin"


@dataclass
class Work:
    """What an agent has done so far. Tokens are the server's counts."""

    last_message: str = ""
    calls: int = 0
    read: int = 0
    written: int = 0
    seconds: float = 0


class Agent(Protocol):
    def running(self, box: Box, options: Namespace) -> AbstractContextManager[None]:
        """A context in which the agent can be asked."""

    def command(self, options: Namespace, until: str) -> list[str]:
        """Takes the question as one more argument, and prints JSON lines."""

    def note(self, event: Json, work: Work) -> None: ...

    def forget(self, box: Box, options: Namespace) -> None:
        """Ends whatever a task has left running."""


@dataclass
class Mm:
    recover: bool
    uses_until: bool = False

    @contextmanager
    def running(self, box: Box, options: Namespace) -> Iterator[None]:
        """One daemon serves all tasks, so that the built-in engine loads its model once."""
        write_json(box.home / ".config/mm/config.yaml", self.settings(options))
        socket = box.home / ".local/share/mm/mmd.sock"
        socket.unlink(missing_ok=True)
        with subprocess.Popen(box.command([str(Path(options.mm).with_name("mmd"))])) as daemon:
            try:
                while not socket.exists():
                    if daemon.poll() is not None:
                        raise SystemExit("mmd did not start")
                    time.sleep(0.05)
                self.forget(box, options)
                self.warm_up(box, options)
                yield
            finally:
                daemon.kill()

    def settings(self, options: Namespace) -> Json:
        settings = {
            "model": options.model,
            "fallback": "",
            "context_window": options.window,
            "sampling": {"temperature": 0, "max_tokens": options.max_tokens},
            "recover_calls": self.recover,
        }
        if options.server != BUILTIN:
            settings |= {"provider": options.provider, "base_url": options.server}
            return settings | dict(options.mm_settings)
        engine = {"command": options.llama_server} | options.mm_settings.get("engine", {})
        return settings | dict(options.mm_settings) | {"provider": BUILTIN, "engine": engine}

    def warm_up(self, box: Box, options: Namespace) -> None:
        """A server at a URL has loaded its model before the clock starts, and so does the engine."""
        if options.server != BUILTIN:
            return
        steps = [["engine", "tune"]] if options.tune else []
        steps.append(["ask", "--no-stdin", "--no-tools", "--think", "off", "Say OK."])
        for step in steps:
            done = box.run([options.mm, *step])
            # With 3, the model has answered at greater length than --max-tokens allows.
            if done.returncode not in (0, 3):
                raise SystemExit(f"mm {step[0]} failed: {done.stdout}")

    def command(self, options: Namespace, until: str) -> list[str]:
        flags = ["--json", "--no-stdin", "--mode", "full", "--session", "task"]
        if self.uses_until and until:
            flags += ["--until", until]
        return [options.mm, "ask", *flags, *options.mm_args]

    def note(self, event: Json, work: Work) -> None:
        if event["type"] == "answer":
            work.last_message = event["text"]
        elif event["type"] == "usage":
            work.calls += 1
            work.read += (event["prompt_tokens"] or 0) - (event["cached_tokens"] or 0)
            work.written += event["completion_tokens"] or 0

    def forget(self, box: Box, options: Namespace) -> None:
        box.run([options.mm, "rm", "task"])


class Pi:
    @contextmanager
    def running(self, box: Box, options: Namespace) -> Iterator[None]:
        model = {
            "id": options.model,
            "contextWindow": options.window,
            "samplingParams": {"temperature": 0, "max_tokens": options.max_tokens},
            "maxTokens": options.max_tokens,
            "compat": {"maxTokensField": "max_tokens"},
        }
        server = {"baseUrl": options.server, "api": "openai-completions", "apiKey": "none"}
        agent = box.home / ".pi/agent"
        write_json(agent / "models.json", {"providers": {"local": server | {"models": [model]}}})
        # Its default reserve is larger than a small window, so it would compact after every call.
        write_json(agent / "settings.json", {"compaction": {"enabled": False}})
        yield

    def command(self, options: Namespace, until: str) -> list[str]:
        flags = ["--offline", "--no-session", "--mode", "json", "--provider", "local"]
        return [options.pi, *flags, "--model", options.model]

    def note(self, event: Json, work: Work) -> None:
        if event["type"] == "message_end" and event["message"]["role"] == "assistant":
            message = event["message"]
            work.last_message = "".join(part.get("text", "") for part in message["content"])
            work.calls += 1
            work.read += message["usage"]["input"]
            work.written += message["usage"]["output"]

    def forget(self, box: Box, options: Namespace) -> None:
        """Its commands end with it."""


AGENTS: dict[str, Agent] = {
    "mm": Mm(recover=True),
    "mm-no-recovery": Mm(recover=False),
    "mm-until": Mm(recover=True, uses_until=True),
    "pi": Pi(),
}


def write_json(path: Path, value: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
