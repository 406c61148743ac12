import subprocess
import sys
from pathlib import Path


def test_a_users_program_passes_mypy_strict(pytestconfig):
    program = Path(__file__).with_name("typed_program.py")
    cache = pytestconfig.rootpath / ".mypy_cache"
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", f"--cache-dir={cache}"]
    checked = subprocess.run([*command, program], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
