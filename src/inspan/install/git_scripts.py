"""The scripts in a repository's Git folder, which run `install` when nobody has typed it.

They hold this machine's paths, which nothing committed may. A clone has none, so it installs nothing unasked.
"""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from inspan.atomic import replace_file
from inspan.install.disk import read_if_present
from inspan.install.project.repository import Repository

WORKTREE = "worktree"
GIT_HOOK = "git-hook"

# -P, or Python would import from the checkout, which may be a stranger's branch.
_INSTALL = """\
# Written by inspan.
install_approved() (
  unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
  export INSPAN_HOME={home}
  if [ -x {python} ]; then set -- {python} -P -m inspan "$@"; else set -- inspan "$@"; fi
  "$@" </dev/null
)
is_project() (
  unset GIT_DIR GIT_WORK_TREE
  cd "$1" 2>/dev/null || exit
  main=$(git rev-parse --git-common-dir)/../$(git rev-parse --show-prefix)
  [ -f inspan.toml ] || [ -f inspan.local.toml ] || [ -f "$main/inspan.local.toml" ]
)
"""
_BODIES = {
    # A hook's entry reads this in its project's folder, with HARNESS EVENT [VENDOR_HANDLER].
    WORKTREE: """\
install_worktree() (
  [ -f "$(git rev-parse --git-dir)/commondir" ] && is_project . || exit
  until
    ! is_project . || install_approved install --unattended offline || exit
    [ -e .git ] || [ . -ef .. ]
  do cd -P .. || exit; done
)
if install_worktree >/dev/null 2>&1; then
  [ -f ".inspan/hooks/$1.json" ] || exit 0
  if [ $# = 2 ]; then (. ./.inspan/hooks/run) && exit; else . ./.inspan/hooks/run; fi
fi
""",
    # Git runs this at the top of a worktree, with the hook's name and its arguments.
    GIT_HOOK: """\
case "$1 $2 $4" in "post-checkout "*" 0" | "post-rewrite amend "*) exit 0 ;; esac
git=$(git rev-parse --git-dir)
if [ "$1" = post-checkout ] && { [ -d "$git/rebase-merge" ] || [ -d "$git/rebase-apply" ]; }; then exit 0; fi
while IFS= read -r project; do
  if is_project ".$project" || [ -f ".${project}.inspan/receipts.json" ]; then
    install_approved -C ".$project" install --unattended online >/dev/null ||
      echo "inspan: the plugins in .$project are not in step; run inspan install there" >&2
  fi
done <"${0%/*}/projects"
""",
}


def script_path(repository: Repository, name: str) -> Path:
    return repository.folder / "inspan" / name


def write_script(repository: Repository, name: str, home: Path) -> None:
    python, own_home = (shlex.quote(Path(each).as_posix()) for each in (sys.executable, home))
    data = os.fsencode(_INSTALL.format(python=python, home=own_home) + _BODIES[name])
    if read_if_present(path := script_path(repository, name)) != data:
        replace_file(path, data, durable=False)


def remove_script(repository: Repository, name: str) -> None:
    path = script_path(repository, name)
    path.unlink(missing_ok=True)
    with suppress(OSError):
        path.parent.rmdir()
