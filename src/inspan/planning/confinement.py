"""What a confined plugin's hooks and servers need in order to start in the sandbox."""

from collections.abc import Iterable
from pathlib import Path
from shlex import join
from typing import TYPE_CHECKING

import msgspec

from inspan import dispatcher
from inspan.harnesses.base.artifacts import Folder
from inspan.harnesses.registry import HARNESSES, load
from inspan.packages.model import Grants
from inspan.packages.tree import File

if TYPE_CHECKING:
    from inspan.dispatcher.confine import SandboxTerms

_MODULES = ("__init__", "codec", "confine", "git_root", "process", "sandbox_words")
_START = (
    "import sys; sys.path.append(sys.argv[1]); import sandbox; "
    "sys.path.pop(); "  # Whatever else is in the state folder may have come with a clone.
    "from sandbox.confine import main; main()"
)


def sandbox_terms(grants: Grants, passed: Iterable[str] = ()) -> "SandboxTerms":
    """`passed` are further variables that the command gets."""
    from inspan.sandbox import names

    for_network = names.NETWORK_VARIABLES if grants.network else ()
    return {
        "network": grants.network,
        "read": list(grants.read),
        "write": list(grants.write),
        "variables": [*names.VARIABLES, *for_network, *grants.env, *passed],
        "variable_families": list(names.VARIABLE_FAMILIES),
        "stores": [*names.CREDENTIALS, *(f".config/{store}" for store in names.CONFIG_CREDENTIALS)],
        "project_stores": list(names.PROJECT_CREDENTIALS),
        "store_variables": store_variables(),
        "protected": [name for name in names.PROTECTED if not name.startswith(".")],
    }


def store_variables() -> list[tuple[str, str]]:
    """Each variable that moves a credential store, with the store's place below the variable's value."""
    from inspan.sandbox import names

    found = [(name, ".") for name in (*names.CREDENTIAL_VARIABLES, "INSPAN_HOME")]
    found += [("XDG_CONFIG_HOME", store) for store in names.CONFIG_CREDENTIALS]
    for harness in map(load, HARNESSES):
        if harness.moved_by:
            (variable, folder), usual = harness.moved_by, f"{harness.home_folder}/"
            stores = (store for store in names.CREDENTIALS if store.startswith(usual))
            found += [(variable, f"{folder}/{store.removeprefix(usual)}") for store in stores]
    return found


def confiner(state: str) -> Folder:
    """The code that `confined_line` starts, which all of a scope's servers share."""
    folder = Path(dispatcher.__file__).parent
    files = {f"{name}.py": File((folder / f"{name}.py").read_bytes()) for name in _MODULES}
    return Folder(path=f"{state}/sandbox", files=files, component="setting:sandbox")


def confined_line(line: str, grants: Grants, passed: Iterable[str], python: str, state: str) -> str:
    """A shell line that runs `line` in the sandbox, or fails. `python` and `state` are words for a shell."""
    terms = msgspec.json.encode(sandbox_terms(grants, passed)).decode()
    return f"exec {python} -I -S -B -c {join([_START])} {state} {join([terms, line])}"
