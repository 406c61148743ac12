"""The README's picture is real output. `python -m tests.test_readme_picture` draws it again."""

import re
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

import pytest

from tests.lacking import WINDOWS, bare_env

PICTURE = Path(__file__).parents[1] / "docs/inspect.svg"
COMMAND = "inspan plugin inspect guard --harness claude,codex,opencode,gemini,inspan"
COLORS = {"native": "#7ee787", "adapted": "#e3b341", "unsupported": "#ff7b72"}


def picture():
    with tempfile.TemporaryDirectory() as folder:
        environment = bare_env(f"{folder}/home")
        command = [sys.executable, "-m", *COMMAND.split()]
        output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    lines = [f"$ {COMMAND}", *output.splitlines()]
    width, height = 32 + round(7.9 * max(map(len, lines))), 28 + 18 * len(lines)
    texts = [
        f'<text x="16" y="{26 + 18 * number}" xml:space="preserve">'
        + re.sub(
            "|".join(COLORS), lambda word: f'<tspan fill="{COLORS[word[0]]}">{word[0]}</tspan>', escape(line)
        )
        + "</text>"
        for number, line in enumerate(lines)
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"',
            'font-family="ui-monospace, Menlo, Consolas, monospace" font-size="13" fill="#e6edf3">',
            '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>',
            *texts,
            "</svg>\n",
        ]
    )


@pytest.mark.skipif(WINDOWS, reason="needs the output of Linux")
def test_the_picture_is_current():
    assert PICTURE.read_text("utf-8") == picture(), "run `python -m tests.test_readme_picture`"


if __name__ == "__main__":
    PICTURE.write_text(picture(), "utf-8")
