"""Read any marketplace into one typed Marketplace."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any

from inspan.errors import InspanError, nearest
from inspan.packages import limits
from inspan.packages.manifest import (
    EXTENSION_MANIFEST,
    MANIFESTS,
    PORTABLE_FIELDS,
    VENDOR_FIELDS,
    VENDOR_FOLDERS,
    BadManifest,
    listed,
)
from inspan.packages.market_model import MarketEntry, Marketplace, RemoteSource
from inspan.packages.model import Note
from inspan.packages.names import MAX_NAME, NAME_RULE, is_safe_name, slug, suffix
from inspan.packages.text import Flaw, JsonFile, decode, inner_path
from inspan.packages.unlisted import other_skills, usual_skills

LOCATIONS = ("marketplace.json", *(f"{folder}/marketplace.json" for folder in VENDOR_FOLDERS))
_DECLARED = frozenset({*PORTABLE_FIELDS, *VENDOR_FIELDS, "strict"})
_GIT_URL = r"(?:(?:https?|ssh|git|file)://|\w[\w.-]*@\w[\w.-]*:)[^\0-\x1f-][^\0-\x1f]*"
_GIT_REF = r"[^\0- ~^:?*\[\\+-][^\0- ~^:?*\[\\]*"
_COMMIT = r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}"


class NotAMarketplace(InspanError):
    """The folder offers no plugin in any layout."""


def read_marketplace(root: str | os.PathLike[str], name: str | None = None) -> Marketplace:
    """The marketplace in a folder. `name`, else the folder's, names one that does not name itself."""
    root = Path(os.path.realpath(root))
    if not root.is_dir():
        raise InspanError(f"{root} is not a folder", hint="give the folder that holds the marketplace")
    fallback = _safe(name or root.name) or "local"
    path = next((path for path in LOCATIONS if os.path.isfile(root / path)), None)
    return read_list(root, path, fallback) if path else _from_folders(root, fallback)


def read_list(root: Path, path: str, name: str) -> Marketplace:
    """The marketplace that one of the files at `LOCATIONS` describes."""
    try:
        return _from_list(JsonFile(path, _read(root.resolve(), path), limits.MARKETPLACE_BYTES), name)
    except Flaw as flaw:
        raise BadManifest(name, path, flaw) from None


def find_entry(market: Marketplace, name: str) -> MarketEntry:
    """The usable entry of that name, or of the name that it now has."""
    current, followed = name, set()
    while current not in market.entries and current in market.renames and current not in followed:
        followed.add(current)
        current = market.renames[current]
    entry = market.entries.get(current) or market.former.get(current)
    if entry is None:
        raise InspanError(f"{market.name} has no plugin called {name!r}", hint=nearest(name, market.entries))
    if entry.problem:
        raise InspanError(
            f"{name}@{market.name} cannot be used: {entry.problem}",
            hint="the marketplace must fix its entry",
        )
    return entry


def unlisted_skills(root: Path, market: Marketplace) -> dict[str, MarketEntry]:
    """An entry for each skill, wherever it lies, whose name the marketplace does not use."""
    usual = usual_skills(root)
    entries = _skill_entries(root, market.name, usual, other_skills(root, usual))
    return {name: entry for name, entry in entries.items() if not (market.lists(name) or entry.is_bundle)}


def folder_of(root: Path, relative: str) -> Path:
    """A plugin's real folder, proven to lie inside `root`, the real path of a marketplace or a repository."""
    folder = _inside(root, relative)
    if folder is None or not folder.is_dir():
        fault = "leaves" if folder is None else "is not a folder of"
        raise InspanError(
            f"the source {relative!r} {fault} {root}", hint="the marketplace must fix its entry"
        )
    return folder


def _inside(root: Path, relative: str) -> Path | None:
    if (path := inner_path(relative)) is None:
        return None
    real = Path(os.path.realpath(root / path))
    return real if real.is_relative_to(root) and ".git" not in real.parts[len(root.parts) :] else None


def _read(root: Path, relative: str) -> bytes:
    if (path := _inside(root, relative)) is None:
        raise Flaw("it is a link that leaves the marketplace")
    try:
        with path.open("rb") as stream:
            return stream.read(min(path.stat().st_size, limits.MARKETPLACE_BYTES + 1))
    except OSError as error:
        raise Flaw(f"it cannot be read: {error.strerror}") from None


def _safe(name: str) -> str:
    return name if is_safe_name(name) else slug(name)[:MAX_NAME].rstrip("-")


def _from_list(source: JsonFile, fallback: str) -> Marketplace:
    top = source.value
    name = top.get("name", fallback)
    if isinstance(name, str) and not re.search(r"[/\\]|\.\.", name):
        name = _safe(name)  # some are titles, such as "Team Tools"
    if not isinstance(name, str) or not is_safe_name(name):
        raise Flaw(f"`name` is {top['name']!r}, but {NAME_RULE}", source.line("name"))
    if not isinstance(top.get("plugins"), list):
        raise Flaw("`plugins` must be a list", source.line("plugins"))
    metadata = _object(top.get("metadata"))
    base = _text(metadata.get("pluginRoot"))
    entries: dict[str, MarketEntry] = {}
    notes = []
    for index, item in enumerate(top["plugins"]):
        entry = _entry(_object(item), base, f"#{index + 1}")
        problem = "an earlier entry has the same name" if entry.name in entries else entry.problem
        entries.setdefault(entry.name, entry)
        if problem:
            line = source.line("plugins", index)
            notes.append(
                Note(
                    kind="plugin",
                    name=entry.name,
                    file=source.path,
                    line=line,
                    reason=problem,
                    skipped=True,
                    error=True,
                )
            )
    return Marketplace(
        name=name,
        description=_text(top.get("description")) or _text(metadata.get("description")),
        manifest=source.path,
        entries=entries,
        depends_on=tuple(map(str, listed(top.get("allowCrossMarketplaceDependenciesOn")))),
        renames={old: new for old, new in _object(top.get("renames")).items() if isinstance(new, str)},
        notes=tuple(notes),
    )


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _entry(item: dict[str, Any], base: str, position: str) -> MarketEntry:
    name, problem = _text(item.get("name")), None
    source: str | RemoteSource = ""
    try:
        if not is_safe_name(name):
            raise Flaw(f"its name is {item.get('name')!r}, but {NAME_RULE}")
        source = _source(item.get("source"), base)
    except Flaw as flaw:
        problem = flaw.reason
    keywords = (word for field in ("keywords", "tags", "category") for word in listed(item.get(field)))
    declared = {field: value for field, value in item.items() if field in _DECLARED}
    if declared.get("strict") is False:  # the entry is the manifest
        declared |= {field: item[field] for field in ("description", "version") if field in item}
    return MarketEntry(
        name=name or position,
        description=_text(item.get("description")),
        keywords=tuple(word for word in keywords if isinstance(word, str)),
        source=source,
        declared=declared,
        version=_text(item.get("version")) or None,
        problem=problem,
    )


def _source(given: object, base: str) -> str | RemoteSource:
    if isinstance(given, str) and given:
        given = {"source": "url", "url": given} if _is_url(given) else {"source": "local", "path": given}
    if not isinstance(given, dict):
        raise Flaw("it has no `source`")
    kind, url, path = given.get("source", "local"), _text(given.get("url")), _text(given.get("path"))
    if kind == "local" and path:
        return _folder(path if path.startswith(".") else posixpath.join(base, path))
    if kind == "url" and (url == "." or url.startswith("./")):  # the marketplace's own repository
        return _folder(posixpath.join(url, path))
    if kind not in ("github", "url", "git", "git-subdir"):
        raise Flaw(
            "its source has no `path`" if kind == "local" else f"sources of kind {kind!r} are not supported"
        )
    url = url or _text(given.get("repo"))
    if not _is_url(url) and not os.path.isabs(url):
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", url):
            raise Flaw("its source needs a Git `url`, or a `repo` such as owner/name")
        url = f"https://github.com/{url.removesuffix('.git')}.git"
    ref, sha = given.get("ref") or None, given.get("sha") or given.get("commit") or None
    if ref is not None and not (isinstance(ref, str) and re.fullmatch(_GIT_REF, ref)):
        raise Flaw(f"{ref!r} is not a Git branch or tag")
    if sha is not None and not (isinstance(sha, str) and re.fullmatch(_COMMIT, sha)):
        raise Flaw(f"{sha!r} is not a full commit id")
    folder = _folder(path)
    if folder in VENDOR_FOLDERS:  # some point at the manifest's folder, and mean the plugin around it
        folder = ""
    return RemoteSource(url, folder, ref, sha and sha.lower())


def _is_url(text: str) -> bool:
    # Most sources are paths, which the first test spares from compiling the pattern.
    return ":" in text and re.fullmatch(_GIT_URL, text) is not None


def _folder(path: str) -> str:
    if (folder := inner_path(path)) is None:
        raise Flaw(f"its source {path!r} leaves the repository")
    return folder


def _from_folders(root: Path, name: str) -> Marketplace:
    """A repository with no list: one plugin, or skills, each a plugin and together one named after it."""
    usual = usual_skills(root)
    if path := next((path for path in MANIFESTS if os.path.isfile(root / path)), None):
        try:
            fields = JsonFile(path, _read(root, path)).value
        except Flaw as flaw:
            raise BadManifest(name, path, flaw) from None
        description = _text(fields.get("description"))
        entry = MarketEntry(name=_safe(_text(fields.get("name"))) or name, description=description)
        former = _skill_entries(root, name, usual, []) if path == EXTENSION_MANIFEST and usual else {}
        return Marketplace(name=name, description=description, entries={entry.name: entry}, former=former)
    if declared := _apm_parts(root):
        return Marketplace(name=name, entries={name: MarketEntry(name=name, declared=declared)})
    others = other_skills(root, usual)
    if not usual and not others:
        raise NotAMarketplace(
            f"{root} is not a marketplace: it has no marketplace.json, plugin.json or skills",
            hint="give the folder that holds marketplace.json, .claude-plugin/ or skills/",
        )
    former = _skill_entries(root, name, usual, []) if usual and others else {}
    return Marketplace(name=name, entries=_skill_entries(root, name, usual, others), former=former)


def _apm_parts(root: Path) -> dict[str, Any]:
    """The folders of a package that is written for apm, as a manifest would declare them."""
    folders = {"skills": "skills", "agents": "agents", "commands": "prompts", "rules": "instructions"}
    if not (root / "apm.yml").is_file() or usual_skills(root):
        return {}
    return {field: [f"./.apm/{each}"] for field, each in folders.items() if (root / ".apm" / each).is_dir()}


def _skill_entries(root: Path, name: str, usual: list[str], others: list[str]) -> dict[str, MarketEntry]:
    entries: dict[str, MarketEntry] = {}
    for folder in usual:
        label = _safe(posixpath.basename(folder)) or name
        entry = _skill_entry(root, folder, _safe(folder) if label in entries else label)
        entries.setdefault(entry.name, entry)
    for folder in others:
        labels = (_safe(posixpath.basename(folder)), _safe(folder), f"skill-{suffix(folder)}")
        label = next(each for each in labels if each and each != name and each not in entries)
        entries[label] = _skill_entry(root, folder, label)
    if name not in entries:
        declared = _only_skills([*usual, *others])
        entries[name] = MarketEntry(
            name=name, description=f"Every skill of {name}", declared=declared, is_bundle=True
        )
    return entries


def _skill_entry(root: Path, folder: str, name: str) -> MarketEntry:
    from inspan.packages.frontmatter import parse

    file = posixpath.join(folder, "SKILL.md")
    try:
        page = parse(decode(_read(root, file)))
    except Flaw as flaw:
        return MarketEntry(name=name, problem=f"{file}:{flaw.line or 1}: {flaw.reason}")
    description = _text(page.fields.get("description")).strip()
    source, skill = ("", folder) if "../" in page.body else (folder, "")  # it may need its neighbours' files
    return MarketEntry(name=name, description=description, source=source, declared=_only_skills([skill]))


def _only_skills(folders: list[str]) -> dict[str, Any]:
    """A skill's own `agents/` or `hooks/` folder is its support files, and not more components."""
    return {"skills": [f"./{folder}" for folder in folders], "strict": False}
