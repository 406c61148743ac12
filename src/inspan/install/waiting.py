"""What is delivered but not yet in effect, as each harness tells it."""

import os
from collections.abc import Collection, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path

from inspan.harnesses.base.report import Waiting
from inspan.harnesses.base.skill_policy import POLICY_FILE
from inspan.harnesses.base.target import SKILLS, Target
from inspan.harnesses.registry import selected
from inspan.install.plan_cache import Planned
from inspan.packages.model import SANDBOX


def waiting(target: Target, kinds: Collection[str]) -> list[tuple[str, Waiting]]:
    """Each with its harness's name. `kinds` are those of the installed capabilities."""
    harnesses = selected(target)
    found = []
    if kinds and not target.user:
        found += [(harness.name, each) for harness in harnesses for each in harness.waiting(kinds)]
    for harness in harnesses if "skill" in kinds else ():
        if (room := harness.room_for_skills) and _offers_more_than(room, Path(target.root, SKILLS)):
            what = f"with more than about {room} skills, it leaves some out of the model's list"
            found.append((harness.name, Waiting(what, "take fewer, with --only or --exclude")))
    if "hook" in kinds:
        found += [(harness.name, each) for harness in harnesses for each in harness.waiting_hooks()]
    return found


def without_sandbox(plans: Mapping[str, Planned]) -> list[tuple[str, Waiting]]:
    """Each confined plugin, on a machine that cannot confine it."""
    confined = [name for name, plan in plans.items() if any(each.kind == SANDBOX for each in plan.privileges)]
    if not confined:
        return []
    from inspan.sandbox import Sandbox

    with closing(Sandbox(os.environ.get("PATH", os.defpath))) as sandbox:
        what = "there is no sandbox, so its hooks and servers do not run, and its guards deny"
        return [(name, Waiting(what, sandbox.problem)) for name in confined if sandbox.problem]


def _offers_more_than(room: int, skills: Path) -> bool:
    if not skills.is_dir() or len(names := os.listdir(skills)) <= room:
        return False
    offered = (name for name in names if not _is_hidden(f"{skills}/{name}"))
    return any(islice(offered, room, None))


def _is_hidden(skill: str) -> bool:
    """Every skill that we hide from the model has the policy file."""
    page = f"{skill}/SKILL.md"
    if not (os.path.isfile(f"{skill}/{POLICY_FILE}") and os.path.isfile(page)):
        return False
    return b"disable-model-invocation: true" in Path(page).read_bytes()
