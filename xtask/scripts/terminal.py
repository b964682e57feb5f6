"""A program in a pseudo-terminal, and the screen that a user would see. The tests use it too."""

from __future__ import annotations

import os
import select
import subprocess
import termios
import time

import pyte

PATIENCE = 120


class Terminal:
    def __init__(self, command: list[str], columns: int, rows: int) -> None:
        self.screen = pyte.Screen(columns, rows)
        self.stream = pyte.ByteStream(self.screen)
        self.written = b""
        self.outer, self.inner = os.openpty()
        termios.tcsetwinsize(self.inner, (rows, columns))
        self.settings = termios.tcgetattr(self.inner)
        environment = {
            name: value for name, value in os.environ.items() if name not in ("COLUMNS", "NO_COLOR")
        }
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command],
            stdin=self.inner,
            stdout=self.inner,
            stderr=self.inner,
            env={**environment, "TERM": "xterm"},
        )

    def read(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while select.select([self.outer], [], [], max(end - time.monotonic(), 0))[0]:
            data = os.read(self.outer, 1 << 16)
            self.written += data
            # pyte has no faint text, so it stands in as grey.
            self.stream.feed(data.replace(b"\x1b[2m", b"\x1b[90m").replace(b"\x1b[22m", b"\x1b[22;39m"))

    def text(self) -> str:
        return "\n".join(self.screen.display)

    def wait_for(self, text: str, row: int | None = None) -> None:
        end = time.monotonic() + PATIENCE
        while text not in (self.text() if row is None else self.screen.display[row]):
            assert time.monotonic() < end and self.process.poll() is None, f"no {text!r} in:\n{self.text()}"
            self.read(0.1)

    def type(self, keys: str) -> None:
        os.write(self.outer, keys.encode())

    def finish(self) -> int:
        end = time.monotonic() + PATIENCE
        while self.process.poll() is None:
            assert time.monotonic() < end, f"it did not end:\n{self.text()}"
            self.read(0.1)
        self.read(0)
        return self.process.returncode
