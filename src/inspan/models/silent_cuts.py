"""Notices a server that cuts a long prompt without a word, as Ollama does. Its token count gives it away."""

import re
from collections.abc import Sequence

from inspan.core import AssistantMessage, Message, ModelRequest, TokenUsage
from inspan.core.conversation.images import illustrated
from inspan.core.conversation.runs import in_runs

_LEAST_WINDOW = 500  # A smaller count is a gateway's placeholder.
_SESSIONS_KEPT = 1000
# No tokenizer makes much less than a token of each of these.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|\w{1,10}")
# Their makers refuse a long prompt, so a low count for one is its gateway's mistake.
_HOSTED = re.compile(r"claude|sonnet|\bopus|haiku|gemini|grok|gpt-[3-9]|[:/]o\d", re.IGNORECASE)


class CutDetector:
    def __init__(self) -> None:
        self._last: dict[object, tuple[int, int, int]] = {}  # By conversation: messages, words and tokens.
        self._miscounted: set[str] = set()  # Models whose counts prove nothing.

    def was_cut(self, request: ModelRequest, usage: TokenUsage, model: str) -> bool:
        """Whether the count is too low for the text, or has not grown with the conversation."""
        tokens, messages = usage.input_tokens, request.messages
        if not messages or model in self._miscounted or _HOSTED.search(model):
            return False
        # A gateway that counts cache reads apart from the input gives a low count honestly.
        if tokens == usage.cache_read_tokens:
            return False
        words = sum(in_runs(messages, "run words", _words_in))
        if tokens < _LEAST_WINDOW:
            if tokens < words * 0.8 and words < _LEAST_WINDOW:  # No window is too small for so few.
                self._miscounted.add(model)
            return False
        if tokens < words * 0.8:
            return True
        key = (model, request.session_id, hash(messages[0].text), hash(request.system), len(request.tools))
        count, words_before, tokens_before = self._last.pop(key, (len(messages), 0, 0))
        added = words - words_before
        if len(messages) > count and added >= 50 and words * 4 > tokens:
            # A template may drop earlier reasoning, and images leave: either lowers an honest count.
            reasoning = sum(len(m.reasoning) for m in messages if isinstance(m, AssistantMessage))
            has_images = illustrated(messages) or any("[image omitted" in m.text for m in messages)
            if tokens + reasoning < tokens_before + added / 2 and not has_images:
                return True
        self._last[key] = len(messages), words, tokens
        if len(self._last) > _SESSIONS_KEPT:
            del self._last[next(iter(self._last))]
        return False


def _words_in(run: Sequence[Message], _: int) -> list[int]:
    return [sum([each.__dict__.get("words") or _words(each) for each in run])]


def _words(message: Message) -> int:
    count = message.__dict__["words"] = _WORD.subn("", message.text)[1]
    return count
