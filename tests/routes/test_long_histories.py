"""What is kept of a long history between requests never shows in one."""

import gc
import random
import tracemalloc

import pytest
from msgspec.structs import replace

from inspan import AssistantMessage, Endpoint, Media, ModelRequest, ToolCall, ToolResult, UserMessage
from inspan.core.conversation import runs
from inspan.models.providers import route_for
from inspan.models.wire import ADAPTERS

ROUTES = [
    ("chat", set()),
    ("chat", {"strict_order"}),
    ("chat", {"cache_marks"}),
    ("anthropic", set()),
    ("responses", set()),
]


def written(messages, protocol, quirks):
    route = route_for("local:m", {"local": Endpoint("http://localhost/v1", protocol=protocol, images=True)})
    return ADAPTERS[protocol].write_request(
        ModelRequest(messages=messages), replace(route, quirks=frozenset(quirks))
    )


def any_message(rng):
    text, id = f"text {rng.randrange(4)}", f"call{rng.randrange(1000)}"
    media = (Media(b"dots", "image/png"),) if rng.random() < 0.2 else ()
    return rng.choice(
        [
            UserMessage(text, media),
            AssistantMessage(text),
            AssistantMessage(text, (ToolCall(id, "look"),)),
            ToolResult(id, "look", text, media),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_an_edited_history_is_sent_as_a_new_one_would_be(seed, monkeypatch):
    rng = random.Random(seed)
    messages = [any_message(rng) for _ in range(20)]
    for _ in range(60):
        at = rng.choice([rng.randrange(len(messages)), len(messages)])
        messages[at : at + rng.randrange(3)] = [any_message(rng) for _ in range(rng.randrange(4))]
        for route in ROUTES:
            monkeypatch.setattr(runs, "_RUN", 4)
            kept = written(messages, *route)
            monkeypatch.setattr(runs, "_RUN", 10_000)
            assert kept == written([replace(each) for each in messages], *route)


@pytest.mark.parametrize("route", ROUTES)
def test_a_long_history_keeps_no_copy_of_an_image(route):
    messages = [kind("Hello") for _ in range(100) for kind in (UserMessage, AssistantMessage)]
    messages[100] = UserMessage("Look", (Media(bytes(3_000_000), "image/png"),))
    tracemalloc.start()
    try:
        assert len(written(messages, *route)) > 4_000_000
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("route", ROUTES)
def test_a_sliding_window_keeps_no_copy_of_each_place_it_has_been(route):
    messages = [kind(f"{n:2000}") for n in range(200) for kind in (UserMessage, AssistantMessage)]
    tracemalloc.start()
    try:
        for end in range(1, len(messages), 2):
            written(messages[:end][-101:], *route)
        assert tracemalloc.get_traced_memory()[0] < 3 * 2000 * len(messages)
    finally:
        tracemalloc.stop()


def test_messages_that_sessions_share_keep_none_of_theirs_alive():
    shared = [UserMessage("An example"), AssistantMessage("Its answer")]
    tracemalloc.start()
    try:
        own = [kind(f"{n:2000}") for n in range(100) for kind in (UserMessage, AssistantMessage)]
        written(shared + own, "chat", set())
        del own
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()
