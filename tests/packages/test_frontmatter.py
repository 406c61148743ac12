import random

import pytest
import yaml

from inspan.packages.frontmatter import _load_events, load_yaml, parse
from inspan.packages.simple_yaml import NotSimple, simple_fields
from inspan.packages.text import Flaw


@pytest.mark.parametrize(
    ("text", "fields", "body"),
    [
        ("Body\n---\nmore", {}, "Body\n---\nmore"),
        ("---\n---\nBody", {}, "Body"),
        ("\n--- \na: b\n---", {"a": "b"}, ""),
        ("---\na: >\n  one\n  two\n---\n---\n", {"a": "one two\n"}, "---\n"),
        (
            "---\na: 1.10\nb: no\nc: 2024-01-01\nd: 2\n---\n",
            {"a": "1.10", "b": "no", "c": "2024-01-01", "d": 2},
            "",
        ),
        ("---\na: Use when: x\n  or y\nb: [c]\n---\n", {"a": "Use when: x or y", "b": ["c"]}, ""),
        ("---\nargument-hint: [a] [b]\n---\n", {"argument-hint": "[a] [b]"}, ""),
        ("---\na: Q &A and *this: x\n---\n", {"a": "Q &A and *this: x"}, ""),
    ],
)
def test_parse(text, fields, body):
    page = parse(text)
    assert (page.fields, page.body) == (fields, body)


def test_an_error_has_the_files_line():
    with pytest.raises(Flaw, match="YAML is not valid") as caught:
        parse("---\nname: x\ninvoke:\n  model: a: b\n---\n")
    assert caught.value.line == 4


DOUBLING = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    "source",
    [
        f"a: {'x' * 2**20}\n",
        f"a: {'[' * 100_000}\n",
        f"a0: &a0 x\n{DOUBLING}",
        "description: a: b\n" + "".join(f"k{n}: [&a {'x' * 1000}{', *a' * 500}]\n" for n in range(9)),
        "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(1200)),
    ],
    ids=["long", "deep", "aliases", "aliases in fixed fields", "deep through aliases"],
)
def test_past_a_limit_it_is_refused(source):
    with pytest.raises(Flaw):
        parse(f"---\n{source}---\n")


def test_the_shortcut_agrees_with_the_parser():
    rng = random.Random(2)
    pieces = [
        *"ab1 :#'\"-[]{},&*!|>%@`\\?~\té\u2028\x85\xa0",
        ": ",
        " #",
        "true",
        "1.0",
        "\nk: ",
        "\n ",
        "\n",
    ]
    taken = 0
    for _ in range(20_000):
        source = (
            "key: " + rng.choice(["", "a", '"']) + "".join(rng.choices(pieces, k=rng.randrange(5))) + "\n"
        )
        taken += agrees(source)
    assert taken > 3000


def agrees(source):
    """False if the simple reader leaves it to PyYAML."""
    try:
        fields = simple_fields(source)
    except NotSimple:
        return False
    assert repr(fields) == repr(_load_events(source)), source
    return True


def test_the_simple_reader_agrees_with_pyyaml_over_several_lines():
    rng = random.Random(5)
    starts = ["a:", "a: >", "b: >-", "c: [", "d: x", "True: x", "e: [x, ", ""]
    indents = ["\n  "] * 12 + ["\n", "\n ", "\n   ", "\n\n  ", "\n\t"]
    words = ["x", "y z", "- x", "k: v", "k: 1", "[", "]", "x]", "x,", '"q r"', '"q",', "1,", "<a>", "null"]
    words += ['"', "'", "#", " #", " ", ":", ",", "-", "é", "true", "---"]
    taken = 0
    for _ in range(30_000):
        source = ""
        for _ in range(rng.randint(1, 2)):
            source += rng.choice(starts)
            for _ in range(rng.randrange(3)):
                source += rng.choice(indents) + "".join(rng.choices(words, k=rng.choice([1, 1, 1, 2, 3])))
            source += rng.choice(["\n"] * 8 + ["", "\n\n"])
        taken += bool(source.strip()) and agrees(source)
    assert taken > 2000


def test_what_pyyaml_writes_comes_back():
    rng = random.Random(3)

    def value(depth):
        kind = rng.randrange(4 if depth else 2)
        if kind < 2:
            return rng.choice([True, None, 7, -2.5, "true", "", "a: b", "one\ntwo\n", "1.10", "é #", "<<"])
        members = [value(depth - 1) for _ in range(rng.randrange(4))]
        return members * 2 if kind == 2 else dict(zip("abc", members, strict=False))

    for _ in range(300):
        fields = {"key": value(3)}
        assert load_yaml(yaml.safe_dump(fields, default_flow_style=rng.choice([None, False]))) == fields


def test_a_description_may_quote_a_dialogue_over_several_lines():
    dialogue = '<example>\nContext: a review\nuser: "Check it"\nassistant: "I will:"\n<call>\n</example>'
    fields = parse(f"---\nname: a\ndescription: Examples:\n\n{dialogue}\n\ntools: [Read]\n---\nBody").fields
    assert fields == {
        "name": "a",
        "description": f"Examples: {' '.join(dialogue.split())}",
        "tools": ["Read"],
    }
