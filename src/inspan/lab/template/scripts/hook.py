"""Runs before each shell command. Exit 3 denies it, and what is on stderr is the reason."""

import json
import re
import sys

call = json.load(sys.stdin)
if re.search(r"\bnpm\s+publish\b", call["input"].get("command", "")):
    print("A person publishes releases. Give them the command to run.", file=sys.stderr)
    sys.exit(3)
