"""Token counts and what they cost."""

from msgspec import Struct
from msgspec.structs import force_setattr


class TokenUsage(Struct, frozen=True, kw_only=True, gc=False):
    """The tokens of one or more model calls.

    Construction clamps the counts, so that these always hold: `cache_read_tokens` and `cache_write_tokens`
    together are inside `input_tokens`, `reasoning_tokens` are inside `output_tokens`, and `total_tokens` is
    input plus output.
    """

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    total_tokens: int = 0

    def __post_init__(self) -> None:
        sent, received = self.input_tokens, self.output_tokens
        read, written = self.cache_read_tokens, self.cache_write_tokens
        if not (0 <= read <= read + written <= sent):
            sent = max(sent, 0)
            read = min(max(read, 0), sent)
            force_setattr(self, "input_tokens", sent)
            force_setattr(self, "cache_read_tokens", read)
            force_setattr(self, "cache_write_tokens", min(max(written, 0), sent - read))
        if not 0 <= self.reasoning_tokens <= received:
            received = max(received, 0)
            force_setattr(self, "output_tokens", received)
            force_setattr(self, "reasoning_tokens", min(max(self.reasoning_tokens, 0), received))
        force_setattr(self, "total_tokens", sent + received)

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        return TokenUsage(
            input_tokens=self.input_tokens + other.input_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
        )


NO_USAGE = TokenUsage()


class UsageBreakdown(Struct, frozen=True, kw_only=True):
    """The five billed kinds. They do not overlap, and add up to the total."""

    uncached_input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int


class Price(Struct, frozen=True, kw_only=True):
    """Prices per million tokens.

    `cache_read` and `cache_write` default to the input's, and `reasoning` to the output's.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    reasoning: float | None = None


def uncached_input_tokens(usage: TokenUsage) -> int:
    """The input that was neither read from the cache nor written to it."""
    return usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens


def usage_breakdown(usage: TokenUsage) -> UsageBreakdown:
    """The usage as five billed kinds."""
    return UsageBreakdown(
        uncached_input=uncached_input_tokens(usage),
        cache_read=usage.cache_read_tokens,
        cache_write=usage.cache_write_tokens,
        output=usage.output_tokens - usage.reasoning_tokens,
        reasoning=usage.reasoning_tokens,
    )


def cost_of(usage: TokenUsage, price: Price) -> float:
    """The cost, in the price's currency."""
    kinds = usage_breakdown(usage)
    return (
        kinds.uncached_input * price.input
        + kinds.cache_read * (price.input if price.cache_read is None else price.cache_read)
        + kinds.cache_write * (price.input if price.cache_write is None else price.cache_write)
        + kinds.output * price.output
        + kinds.reasoning * (price.output if price.reasoning is None else price.reasoning)
    ) / 1_000_000
