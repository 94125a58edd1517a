"""Confines commands with bubblewrap: they can write only to a copy of a project, and a home."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

# The same path for every task, so that prompts repeat and the server's cache serves every agent.
INSIDE = Path("/mnt")


@dataclass
class Box:
    root: Path
    # Programs and models. Their directories stay readable even if they are in /tmp.
    files: list[str]

    @property
    def home(self) -> Path:
        return self.root / "home"

    def reset(self, project: Path | None = None) -> None:
        """Gives the box a fresh copy of a project, or an empty one."""
        shutil.rmtree(self.root / "project", ignore_errors=True)
        (self.root / "project").mkdir(parents=True)
        self.home.mkdir(exist_ok=True)
        if project:
            caches = shutil.ignore_patterns("__pycache__")
            shutil.copytree(project, self.root / "project", ignore=caches, dirs_exist_ok=True)

    def command(self, command: list[str]) -> list[str]:
        """The command in the project's copy. Its children end with it."""
        paths = [str(Path(file).parent) for file in self.files] + self.files
        kept = [word for it in paths if it.startswith("/tmp/") for word in ("--ro-bind", it, it)]
        return [
            *("bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
            *("--tmpfs", "/tmp", *kept),
            *("--bind", str(self.root), str(INSIDE), "--chdir", str(INSIDE / "project")),
            *("--unshare-pid", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
            *("--clearenv", "--setenv", "HOME", str(INSIDE / "home")),
            *("--setenv", "PATH", os.environ["PATH"], "--setenv", "PYTHONDONTWRITEBYTECODE", "1"),
            *command,
        ]

    def run(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self.command(command),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
