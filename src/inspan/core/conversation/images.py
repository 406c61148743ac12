"""The limits on images and PDFs, and the label lines that stand in for those which are not sent."""

from collections import deque
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from inspan.core.conversation.image_headers import image_size
from inspan.core.conversation.messages import AssistantMessage, Media, Message, ToolResult, UserMessage
from inspan.core.conversation.runs import in_runs
from inspan.core.errors import MediaError


class MediaLimits(Struct, frozen=True):
    image_bytes: int = 3_932_160  # 3.75 MiB, which is 5 MiB of base64.
    document_bytes: int = 15_000_000
    image_side: int = 8000
    per_message: int = 8
    per_tool_result: int = 4
    per_request: int = 8
    base64_characters: int = 20_000_000
    media_types: tuple[str, ...] = ("image/png", "image/jpeg", "image/gif", "image/webp")


MEDIA_LIMITS = MediaLimits()


def check_attachments(images: Sequence[Media]) -> None:
    """Refuse what could not be sent: a user can still fix it, and should not find it silently left out."""
    if len(images) > MEDIA_LIMITS.per_message:
        raise MediaError(f"a message carries at most {MEDIA_LIMITS.per_message} images, not {len(images)}")
    for number, image in enumerate(images, 1):
        if not (isinstance(image, Media) and isinstance(image.data, bytes)):
            raise MediaError(f"attachment {number} is not a Media(data=bytes, media_type=...)")
        if flaw := _flaw(image):
            raise MediaError(f"{image.name or f'attachment {number}'} {flaw}", hint="convert or shrink it")
    if sum(map(_base64_length, images)) > MEDIA_LIMITS.base64_characters:
        raise MediaError(
            f"the images take more than {MEDIA_LIMITS.base64_characters:,} base64 characters together",
            hint="attach fewer, or shrink them",
        )


def images_of(message: Message) -> tuple[Media, ...]:
    if isinstance(message, AssistantMessage):
        return ()
    return message.attachments if isinstance(message, UserMessage) else message.media


def illustrated(messages: Sequence[Message]) -> list[int]:
    """The indexes of the messages with images."""
    return in_runs(messages, "images:indexes", _illustrated)


def _illustrated(messages: Sequence[Message], start: int) -> list[int]:
    return [
        index
        for index, message in enumerate(messages, start)
        if (type(message) is UserMessage and message.attachments)
        or (type(message) is ToolResult and message.media)
    ]


def within_limits(messages: Sequence[Message], most: int = MEDIA_LIMITS.per_request) -> Sequence[Message]:
    """The messages with the newest media that one request may send, and labels for the others."""
    indexes = illustrated(messages)
    if not indexes:
        return messages
    limited = list(messages)
    room, first = MEDIA_LIMITS.base64_characters, _first_in_batch(messages, indexes, most)
    for index in reversed(indexes):
        kept: list[int] = []
        for position, media in _sendable(messages[index]):
            if _base64_length(media) <= room and (media.is_document or (index >= first and most > 0)):
                kept.append(position)
                room -= _base64_length(media)
                if not media.is_document:
                    most -= 1
        limited[index] = keeping(messages[index], tuple(kept))
    return limited


def _first_in_batch(messages: Sequence[Message], indexes: list[int], most: int) -> int:
    """The index before which no image is sent.

    Taking out an image changes the request from there on, and so loses the provider's cache. At the limit,
    three quarters therefore leave at once, but none that the model has yet to see.
    """
    held: deque[tuple[int, int]] = deque()  # Each image's index and size.

    def is_over(parts: int) -> bool:
        return len(held) > most // parts or sum(n for _, n in held) > MEDIA_LIMITS.base64_characters // parts

    first = 0
    for index in indexes:
        held += ((index, _base64_length(m)) for _, m in _sendable(messages[index]) if not m.is_document)
        if is_over(1):
            unseen = index
            while unseen and not isinstance(messages[unseen - 1], AssistantMessage):
                unseen -= 1
            while held and held[0][0] < unseen and is_over(4):
                first = held.popleft()[0] + 1
    return first


def _sendable(message: Message) -> list[tuple[int, Media]]:
    """The media that pass the limits of one message, with their positions."""
    if "images:sendable" not in message.__dict__:
        own = MEDIA_LIMITS.per_tool_result if isinstance(message, ToolResult) else MEDIA_LIMITS.per_message
        sound = [(position, media) for position, media in enumerate(images_of(message)) if not _flaw(media)]
        message.__dict__["images:sendable"] = sound[:own]
    sendable: list[tuple[int, Media]] = message.__dict__["images:sendable"]
    return sendable


def keeping(message: Message, kept: tuple[int, ...] = ()) -> Message:
    """The message with only the images at these positions. The same object each time, for the caches."""
    images = images_of(message)
    if len(kept) == len(images):
        return message
    key = f"images:{kept}"
    if key not in message.__dict__:
        labels = [image.label for position, image in enumerate(images) if position not in kept]
        text = "\n".join(filter(None, [message.text, *labels]))
        field = "attachments" if isinstance(message, UserMessage) else "media"
        message.__dict__[key] = replace(message, text=text, **{field: tuple(images[i] for i in kept)})
    labelled: Message = message.__dict__[key]
    return labelled


def _flaw(image: Media) -> str | None:
    if image.url and image.media_type == "image/*":
        return None
    if image.media_type not in MEDIA_LIMITS.media_types and not image.is_document:
        return f"is {image.media_type}, and models read only {', '.join(MEDIA_LIMITS.media_types)} and PDF"
    if image.url:
        return None
    if not image.data:
        return "is empty"
    if image.is_document:
        fits = len(image.data) <= MEDIA_LIMITS.document_bytes
        return None if fits else f"has {len(image.data):,} bytes, and a PDF is at most 15 MB"
    if len(image.data) > MEDIA_LIMITS.image_bytes:
        return f"has {len(image.data):,} bytes, and an image is at most 3.75 MiB"
    width, height = image_size(image.data)
    if max(width, height) > MEDIA_LIMITS.image_side:
        return f"is {width}x{height} pixels, and an image is at most {MEDIA_LIMITS.image_side} a side"
    return None


def _base64_length(image: Media) -> int:
    return (len(image.data) + 2) // 3 * 4
