"""A shell script's text, as commands and their words."""

from __future__ import annotations

SHELLS = {"sh", "bash", "zsh", "dash", "ksh"}
OPERATORS = ("&&", "||", ";", "|", "&")
UNKNOWN = "\uf000"
"""Stands for text that only running the script would tell."""
# A special character that is quoted goes by a stand-in until the word has been expanded.
_QUOTED = {ord(char): 0xF000 + ord(char) for char in "*?[{}~$<>;&|()"}
_UNQUOTED = {stand_in: char for char, stand_in in _QUOTED.items()}


def quoted(text: str) -> str:
    return text.translate(_QUOTED)


def unquoted(word: str) -> str:
    return word.translate(_UNQUOTED)


def commands(text: str) -> list[list[str]]:
    """The simple commands of a script, with each operator between them as a command of its own.

    A redirection is the word `<`, `>` or `<<<`, then its file. The commands `(` and `)` enclose a subshell's,
    and come before the command that it is substituted in.
    """
    found: list[list[str]] = []
    outer: list[tuple[list[str], str | None, str, str]] = []  # what each open substitution interrupted
    words: list[str] = []
    word: str | None = None
    quote, at = "", 0
    text += "\n\n"  # A backslash at the end takes one.
    while at < len(text):
        char, at = text[at], at + 1
        if quote == "'" and char != "'":
            word = (word or "") + quoted(char)
        elif char == "\\":
            if (escaped := text[at : at + 1]) != "\n":
                kept = "\\" if quote and escaped not in '$`"\\' else ""
                word = (word or "") + kept + quoted(escaped)
            at += 1
        elif char in "'\"" and quote in ("", char):
            quote, word = "" if quote else char, word or ""
        elif outer and not quote and char == outer[-1][3]:
            found += [[*words, word] if word else words, [")"]]
            words, word, quote, _ = outer.pop()
        elif char == "`" or text.startswith("$(", at - 1) or (char == "(" and not quote):
            result = word if char == "(" else (word or "") + UNKNOWN
            outer.append((words, result, quote, "`" if char == "`" else ")"))
            words, word, quote, at = [], None, "", at + (char == "$")
            found.append(["("])
        elif text.startswith("${", at - 1) and (end := text.find("}", at)) > 0:
            word, at = (word or "") + text[at - 1 : end + 1], end + 1
        elif char == "#" and word is None:
            at = text.index("\n", at)
        elif quote or char not in " \t\r\n;&|<>)":
            word = (word or "") + (quoted(char) if quote and char != "$" else char)
        else:
            if word is not None and not (char in "<>" and word.isdigit()):
                words.append(word)
            word, start = None, at - 1
            if char in "<>" or text.startswith("&>", start):
                while text[at] in "<>&|" or text[start : at + 1] == "<<-":
                    at += 1
                mark = text[start:at].removeprefix("&")
                if text[at] != "(":  # or else it is a process substitution
                    words.append({"<<": "<<", "<<-": "<<", "<<<": "<<<"}.get(mark, mark[0]))
            elif char not in " \t\r":
                at += text.startswith(("&&", "||"), start)
                operator = text[start:at] if char in "&|" else ";"
                found += [words] if words else []
                if found and found[-1][:1] and found[-1][0] not in OPERATORS:  # a line may end in `&&`
                    found.append([operator])
                if char == "\n":
                    at = _skip_documents(text, at, found)
                words = []
    return [words for words in found if words]


def _skip_documents(text: str, at: int, found: list[list[str]]) -> int:
    """Steps over the here-documents that the last line opened: they are data, unless a shell reads them."""
    for words in found[-40:]:
        while "<<" in words[:-1]:
            mark = words.index("<<")
            words[mark] = "<<<"
            if words[0] not in SHELLS:
                at = _after_line(text, at, unquoted(words[mark + 1]))
    return at


def _after_line(text: str, at: int, last: str) -> int:
    """Without such a line nothing is skipped, since `<<` also shifts a number."""
    end = at
    while end < len(text):
        start, end = end, text.index("\n", end) + 1
        if text[start:end].strip() == last:
            return end
    return at


class Arguments:
    """A program's arguments. `valued` names, between spaces, the options that take a value."""

    def __init__(self, args: list[str], valued: str = "") -> None:
        self.options: list[tuple[str, str]] = []
        self.operands: list[str] = []
        takes_value, rest = valued.split(), iter(args)
        for arg in rest:
            if arg == "--":
                self.operands += rest
            elif arg.startswith("--"):
                name, equals, value = arg.partition("=")
                self.options.append((name, next(rest, "") if name in takes_value and not equals else value))
            elif arg.startswith("-"):
                for at, letter in enumerate(arg[1:], 2):
                    if f"-{letter}" in takes_value:
                        self.options.append((f"-{letter}", arg[at:] or next(rest, "")))
                        break
                    self.options.append((f"-{letter}", ""))
            else:
                self.operands.append(arg)

    def values(self, names: str) -> list[str]:
        return [value for name, value in self.options if name in names.split()]

    def has(self, names: str) -> bool:
        return bool(self.values(names))
