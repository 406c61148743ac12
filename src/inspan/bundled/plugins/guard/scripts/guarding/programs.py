"""What common programs do to their files. Any other program, such as `ls`, may name a secret file."""

from __future__ import annotations

import os

from . import Denied
from .git import check_git
from .globs import filter_matches, name_matches
from .place import Place, deny_secret, is_within
from .searches import SEARCHERS, check_searcher
from .secret_files import has_secret_name, is_template, secrets_under
from .words import Arguments, quoted, unquoted

# These show, change or delete their operands.
OPENERS = {
    *("cat", "tac", "nl", "head", "tail", "less", "more", "bat", "strings", "xxd", "od", "hexdump", "base64"),
    *("cut", "sort", "uniq", "paste", "diff", "sdiff", "comm", "join", "column", "fold", "rev", "pr", "zcat"),
    *("rm", "unlink", "shred", "truncate", "tee", "gzip"),
    *("vi", "vim", "nvim", "nano", "emacs", "get-content"),
}
# These take a program, then files. Each has the options that take a value.
FILTERS = {"sed": "-e -f --expression", "awk": "-F -v -f", "gawk": "-F -v -f", "jq": "-f", "yq": ""}
COPIERS = {
    "cp": "-t -S --target-directory",
    "mv": "-t -S --target-directory",
    "install": "-t -m -o -g",
    "scp": "-i -F -o -P -J -c -l -S",
    "rsync": "-e -f --rsh --exclude --include --filter --exclude-from --password-file",
}
DISKS = ("/dev/sd", "/dev/hd", "/dev/vd", "/dev/xvd", "/dev/nvme", "/dev/mmcblk", "/dev/disk", "/dev/rdisk")
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-delete")
_FIND_SHAPES = {"-type", "-mindepth", "-maxdepth", "-depth", "-xdev", "-print", "-print0"}


def check_program(program: str, args: list[str], place: Place, fed: list[str] | None = None) -> None:
    """`fed` are the secret files that `find` or `xargs` adds, or None where the command has no such input."""
    if program.startswith("mkfs") or program in ("wipefs", "dd", "shred", "blkdiscard"):
        for arg in args:
            if arg.removeprefix("of=").startswith(DISKS):
                raise Denied(f"{program} would erase the disk {arg.removeprefix('of=')}.")
    if program in ("rm", "chmod", "chown"):
        given = Arguments(args)
        for word in given.operands:
            if given.has("-r -R --recursive") or (program == "rm" and word.endswith("*")):
                place.check_tree(word, spare_project=program == "rm")
    if program in SEARCHERS:
        check_searcher(program, args, place, fed)
    elif program == "git":
        check_git(args, place)
    elif program == "find":
        _check_find(args, place)
    elif program in OPENERS or program in FILTERS or program in COPIERS or program in ("tar", "zip"):
        for path in fed or ():
            deny_secret(place.shown(path))
    if program in COPIERS:
        _check_copy(program, Arguments(args, COPIERS[program]), place)
    elif program in ("docker", "podman", "kubectl") and args[:1] == ["cp"]:
        _check_copy("scp", Arguments(["-r", *args[1:]], "-n -c"), place)
    elif program == "diff":
        given = Arguments(args, "-x --exclude")
        is_deep = given.has("-r --recursive") and not given.has("-q --brief")
        _check_sources(given.operands, given.values("-x --exclude"), place, deep=is_deep)
    elif program in ("tar", "zip"):
        _check_archive(program, args, place)
    else:
        for word in _opened(program, args):
            place.check(word)


def _opened(program: str, args: list[str]) -> list[str]:
    if program in OPENERS:
        return Arguments(args).operands
    if program == "wget":
        return Arguments(args, "-O --post-file --body-file").values("-O --post-file --body-file")
    if program == "gh" and args[:2] in (["gist", "create"], ["release", "upload"]):
        return Arguments(args[2:], "-d -f --desc --filename").operands
    if program in FILTERS:
        given = Arguments(args, FILTERS[program])
        files = given.operands
        if program in ("jq", "yq"):  # a subcommand or variables may come before the filter
            files = files[next((at for at, file in enumerate(files) if file[:1] == "."), 0) :]
        has_program = given.has("-f") or (program == "sed" and given.has("-e --expression"))
        return files if has_program else files[1:]
    if program == "dd":
        return [arg[3:] for arg in args if arg.startswith(("if=", "of="))]
    if program == "curl":
        given = Arguments(args, "-T -o -d -F -H -X -u --upload-file --output")
        sent = [arg.partition("@")[2] for arg in args if arg[:1] == "@" or "=@" in arg or "-d@" in arg]
        return given.values("-T -o --upload-file --output") + sent
    return []


def _check_sources(words: list[str], excluded: list[str], place: Place, *, deep: bool) -> None:
    for word in words:
        found = place.secrets(word)
        for path in place.paths(word) if deep else ():
            found += secrets_under(path)
        for path in found:
            if not any(filter_matches(place.shown(path), glob) for glob in excluded):
                deny_secret(place.shown(path))


def _check_copy(program: str, given: Arguments, place: Place) -> None:
    written = given.operands + given.values("-t --target-directory")
    words = [each for word in written for each in place.spellings(word)]
    if len(words) < 2 or (program == "rsync" and given.has("-n --dry-run")):
        return
    *sources, destination = words
    is_remote = program in ("scp", "rsync") and ":" in destination
    target = place.locate(destination)
    if program == "rsync" and given.has("--delete") and not is_remote and sources[0].endswith("/"):
        place.check_tree(destination)
    # A folder's secrets keep their names, so inside the project they are as well guarded as before.
    stays = not is_remote and all(is_within(place.locate(word), place.project) for word in words)
    is_deep = program == "mv" or given.has("-r -R -a --recursive --archive")
    _check_sources(sources, given.values("--exclude"), place, deep=is_deep and not stays)
    never_overwrites = given.has("-n --no-clobber --ignore-existing") or "none" in given.values("--update")
    is_first = not os.path.lexists(target) or target in place.tested
    if not (never_overwrites or os.path.isdir(target) or (is_first and all(map(is_template, sources)))):
        place.check(destination)


def _check_archive(program: str, args: list[str], place: Place) -> None:
    if program == "zip":
        end = args.index("-x") if "-x" in args else len(args)
        given = Arguments(args[:end])
        _check_sources(given.operands[1:], args[end + 1 :], place, deep=given.has("-r"))
    elif args:
        first = args[0] if args[0].startswith("-") else f"-{args[0]}"  # as in `tar czf`
        given = Arguments([first, *args[1:]], "-f -C -X --file --directory --exclude")
        for folder in given.values("-C --directory"):
            place = place.at((place.paths(folder) or [place.folder])[0])
        if given.has("-c -r -u --create --append"):
            _check_sources(given.operands, given.values("--exclude"), place, deep=True)


def _find_parts(args: list[str]) -> tuple[list[str], list[str], list[str]]:
    """Where it starts, its tests, and what it does."""
    args = [unquoted(arg) if unquoted(arg) in "()" else arg for arg in args if arg not in ("-L", "-H", "-P")]
    first = next((at for at, arg in enumerate(args) if arg[:1] in "-!("), len(args))
    last = next((at for at, arg in enumerate(args) if arg in _FIND_ACTIONS), len(args))
    return args[:first] or ["."], args[first:last], args[last:]


def found_secrets(args: list[str], place: Place) -> list[str]:
    """The secret files that `find` lists, going by its tests of name, path and type."""
    roots, tests, _ = _find_parts(args)
    wanted: list[str] = []
    unwanted: list[str] = []
    padded = ["", *tests, "", ""]
    for at, test in enumerate(tests):
        before, value, after = padded[at], unquoted(padded[at + 2]), padded[at + 3]
        is_negated = before in ("!", "-not") or after == "-prune"
        if (test == "-empty" or (test, value) == ("-type", "d")) and not is_negated and "-o" not in tests:
            return []
        if test in ("-name", "-iname", "-path", "-ipath"):
            (unwanted if is_negated else wanted).append(value.removeprefix("*/"))
    found = [path for root in roots for folder in place.paths(root) for path in secrets_under(folder)]
    return [
        path
        for path in found
        if not any(filter_matches(place.shown(path), glob) for glob in unwanted)
        and (not wanted or any(_is_named(place.shown(path), glob) for glob in wanted))
    ]


def _is_named(path: str, glob: str) -> bool:
    return filter_matches(path, glob) if "/" in glob else name_matches(os.path.basename(path), glob)


def _check_find(args: list[str], place: Place) -> None:
    roots, tests, action = _find_parts(args)
    program, *rest = ["rm"] if action[:1] == ["-delete"] else action[1:] or [""]
    if not program:
        return
    takes_all = {test for test in tests if test.startswith("-")} <= _FIND_SHAPES
    if program == "rm" and takes_all:
        for root in roots:
            place.check_tree(root)
    end = next((at for at, arg in enumerate(rest) if arg in ("+", quoted(";"))), len(rest))
    # What it is asked for by name counts like a file that is named outright.
    named = [each for each in map(unquoted, tests) if has_secret_name(each.replace("*", ""))]
    found = found_secrets(args, place)
    is_aimed = named and not {"!", "-not", "-prune"}.intersection(tests)
    aimed_at = [quoted(each) for each in found] if is_aimed else []
    check_program(os.path.basename(program), rest[:end] + aimed_at, place, found)
