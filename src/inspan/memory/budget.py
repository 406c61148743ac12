"""The default memory: send everything until a budget is reached, then summarise the older half."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

from inspan.core import (
    MEDIA_LIMITS,
    AssistantMessage,
    Compacted,
    ContextWindows,
    History,
    LanguageModel,
    Media,
    Memory,
    Message,
    ModelError,
    Plugin,
    Tool,
    ToolResult,
    Turn,
    UserMessage,
    UtilityLlm,
    provides,
)
from inspan.core.conversation.images import images_of, within_limits
from inspan.core.turn.running import logger
from inspan.memory.previews import preview, read_tool

_TOKENS_PER_MESSAGE = 4
_TOKENS_PER_IMAGE = 1600
_TOKENS_PER_PAGE = 2000
_USUAL_BUDGET = 150_000
SUMMARY_HEADING = "[A summary of the conversation so far]\n"


class BudgetMemory(Plugin):
    """The default `Memory`. When a request outgrows its budget, the oldest messages become a summary.

    Options:
        max_tokens: The estimated size of a request. By default it is three quarters of the model's window,
            or 150,000 where that is unknown.
        max_result_chars: A longer tool result is sent as its start and end, and the model can read the rest.
        max_images: The most images that are sent. The oldest leave in batches, and are sent as labels.
    """

    reads_only_window: ClassVar[bool] = True

    max_tokens: Annotated[int, Meta(ge=100)] | None = None
    max_result_chars: Annotated[int, Meta(ge=400)] = 32_000
    max_images: Annotated[int, Meta(ge=0)] = MEDIA_LIMITS.per_request

    @provides
    def memory(self) -> Memory:
        return self

    @provides
    def tools(self) -> list[Tool]:
        return [read_tool(self._result_limit(self.max_tokens or _USUAL_BUDGET), self._page_size)]

    def _result_limit(self, budget: int) -> int:
        """One result never takes more than about a quarter of the budget."""
        return min(self.max_result_chars, max(budget, 400))

    async def _page_size(self, turn: Turn) -> int:
        return self._result_limit(await self._budget(turn))

    async def _budget(self, turn: Turn, tokens: int = 0) -> int:
        """The rest of the window is for the reply, and for the error of the estimate."""
        if self.max_tokens:
            return self.max_tokens
        windows = turn.services.find(ContextWindows)
        window = await windows.of(turn.model, tokens) if windows else None
        return window * 3 // 4 if window else _USUAL_BUDGET

    async def recall(self, turn: Turn) -> Sequence[Message]:
        limit, fixed = await self._page_size(turn), _fixed_tokens(turn)
        messages, total = _sent(turn.history, limit)
        # A lone prompt cannot be shortened, so it does not wait for the model's window to be looked up.
        budget = await self._budget(turn, total + fixed if len(messages) > 1 else 0)
        room = max(budget - fixed, budget // 4)
        if total > room:
            try:
                # Compacting to half leaves the prefix unchanged, and so cached, for many steps to come.
                if await self._summarise(turn, target=room // 2, most=room, least_gain=total // 10):
                    messages, _ = _sent(turn.history, limit)
            except ModelError as error:  # The model may still take it all, and the next step tries again.
                logger.warning(
                    "session %r is over its budget and was not summarised: %s", turn.session, error
                )
        if self.max_images < MEDIA_LIMITS.per_request:  # The loop applies that limit itself.
            return within_limits(messages, self.max_images)
        return messages

    async def compact(self, turn: Turn) -> bool:
        # The model's real limit is unknown and there is one more try, so keep this turn at the most.
        limit = await self._page_size(turn)
        total = _sent(turn.history, limit)[1]
        own = sum(_measured(turn.history.messages[turn.state.prompt_index :], limit)[1])
        target = min(own, total // 2)
        return await self._summarise(turn, target=target, most=target, least_gain=1)

    async def _summarise(self, turn: Turn, *, target: int, most: int, least_gain: int) -> bool:
        """Replace the oldest messages, leaving `target` tokens, or `most` to spare the latest step."""
        from inspan.memory.summaries import summarise

        budget = min(await self._budget(turn), _USUAL_BUDGET)
        limit = await self._page_size(turn)
        history, prompt = turn.history, turn.state.prompt_index
        start = history.compacted.messages if history.compacted else 0
        sizes = _measured(history.messages[start:], limit)[1]
        sizes = [0 if index in history.refused else size for index, size in enumerate(sizes, start)]
        cut = _cut(history.messages, start, prompt, sizes, target, most)

        old, sizes = _measured(history.window(cut), limit)
        kept = prompt if prompt < cut else None
        # By position: an earlier prompt may have the same words as this turn's.
        summary_size = sizes[0] if history.compacted else 0
        prompt_size = _measured([history.messages[prompt]], limit)[1][0] if kept is not None else 0
        if sum(sizes) - summary_size - prompt_size < least_gain:
            return False
        model = turn.services.find(UtilityLlm) or turn.get(LanguageModel)
        summary = await summarise(model, old, max(budget * 3, 2000), turn.session)
        skipped = history.start.messages  # A record counts from the session's first message.
        kept = None if kept is None else skipped + kept
        await turn.record(Compacted(turn.number, UserMessage(SUMMARY_HEADING + summary), skipped + cut, kept))
        return True


def _sent(history: History, limit: int) -> tuple[list[Message], int]:
    """The window as it is sent, and its size. Only the messages since the last step are measured."""
    key = f"window:{limit}"
    seen, messages, total = history.derived.get(key, (0, [], 0))
    added, sizes = _measured(history.messages[seen:] if seen else history.window(), limit)
    messages += added
    total += sum(sizes)
    history.derived[key] = len(history.messages), messages, total
    return list(messages), total


def _measured(messages: list[Message], limit: int) -> tuple[list[Message], list[int]]:
    """The messages as they are sent, and their sizes in tokens."""
    key = f"memory:{limit}"
    sent, sizes = [], []
    for message in messages:
        tokens, short = message.__dict__.get(key) or _measure(message, key, limit)
        sent.append(short or message)
        sizes.append(tokens)
    return sent, sizes


def _cut(messages: list[Message], start: int, prompt: int, sizes: list[int], target: int, most: int) -> int:
    """The index of the first message to keep. `sizes` are those of the messages from `start` on."""
    left = list(accumulate(reversed(sizes), initial=0))[::-1]  # After a cut at each of them.
    # Cut between turns, or else between this turn's steps: never between a call and its result.
    cuts = [
        index
        for index, message in enumerate(messages[start:], start)
        if isinstance(message, UserMessage if index <= prompt else AssistantMessage)
    ]
    for index in cuts:
        if left[index - start] <= target:
            return index
    if cuts and (cuts[-1] == prompt or left[cuts[-1] - start] <= most):
        return cuts[-1]
    return len(messages)


def _measure(message: Message, key: str, limit: int) -> tuple[int, Message | None]:
    short = preview(message, limit) if isinstance(message, ToolResult) and len(message.text) > limit else None
    tokens = (
        _TOKENS_PER_MESSAGE + _tokens((short or message).text) + sum(map(_media_tokens, images_of(message)))
    )
    if isinstance(message, AssistantMessage):
        tokens += _tokens(message.reasoning) + (_json_tokens(message.tool_calls) if message.tool_calls else 0)
    message.__dict__[key] = tokens, short
    return tokens, short


def _media_tokens(media: Media) -> int:
    """A PDF that compresses its list of pages counts as one."""
    if not media.is_document:
        return _TOKENS_PER_IMAGE
    return _TOKENS_PER_PAGE * max(len(re.findall(rb"/Type\s*/Page\b", media.data)), 1)


def _fixed_tokens(turn: Turn) -> int:
    sizes = [tool.__dict__.get("memory:tokens") or _tool_tokens(tool) for tool in turn.tools.values()]
    return _tokens(turn.system) + sum(sizes)


def _tool_tokens(tool: Tool) -> int:
    tokens = tool.__dict__["memory:tokens"] = 0 if tool.when else _json_tokens(tool.spec)
    return tokens


def _tokens(text: str) -> int:
    """Four characters a token in ASCII; in other scripts, three bytes."""
    return len(text) // 4 if text.isascii() else len(text.encode()) // 3


def _json_tokens(value: Any) -> int:
    return len(msgspec.json.encode(value)) // 3
