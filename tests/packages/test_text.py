import random

from inspan.packages.text import has


def test_a_search_by_one_character_finds_what_in_finds():
    rng = random.Random(1)
    for _ in range(3000):
        text = "".join(rng.choices("`!a", k=rng.randrange(9)))
        words = rng.choice([["!`"], ["``!"], ["a!a", "`!"]])
        assert has(text, *words, by="!") == any(word in text for word in words)
