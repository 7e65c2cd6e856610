"""Translation of user-facing messages with gettext.

A `Message` is an English string that keeps its template and parameters, so that it can be translated when it is shown.
"""

import gettext
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, Self

Language = Literal["en", "zh-Hans"]

LOCALE_DIRECTORY = Path(__file__).parent / "locale"
DOMAIN = "drupe"


class Message(str):
    """The string `template.format(**parameters)`.

    Args:
        template: A string literal with named `str.format` fields. It is the key in the gettext catalog.
        parameters: The fields' values. A value that is itself a `Message` is translated too; other text never is.
    """

    template: str
    parameters: dict[str, Any]

    def __new__(cls, template: str, /, **parameters: Any) -> Self:
        message = super().__new__(cls, template.format(**parameters))
        message.template, message.parameters = template, parameters
        return message

    def __str__(self) -> Self:
        """Keeps the template through `str(error)` and through `format` with an empty specification."""
        return self

    def __getnewargs_ex__(self) -> tuple[tuple[str], dict[str, Any]]:
        return (self.template,), self.parameters


def translate(text: str, language: Language) -> str:
    """Return `text` in `language` if it is a `Message`, and unchanged otherwise."""
    if not isinstance(text, Message):
        return text
    parameters = _map_text_parameters(text, partial(translate, language=language))
    return load_translations(language).gettext(text.template).format(**parameters)


def replace_text(text: str, old: str, new: str) -> str:
    """Like `str.replace`, except that a `Message` has only its parameters changed, and stays translatable."""
    if not isinstance(text, Message):
        return text.replace(old, new)
    return Message(text.template, **_map_text_parameters(text, partial(replace_text, old=old, new=new)))


def serialize_message(text: str) -> Any:
    """Return a JSON-compatible value from which `deserialize_message` restores `text` with its template."""
    if not isinstance(text, Message):
        return text
    return {"template": text.template, "parameters": _map_text_parameters(text, serialize_message)}


def deserialize_message(value: Any) -> Any:
    """The inverse of `serialize_message`."""
    if not isinstance(value, dict):
        return value
    return Message(value["template"], **{name: deserialize_message(item) for name, item in value["parameters"].items()})


@cache
def load_translations(language: Language) -> gettext.NullTranslations:
    """Load the compiled catalog of `language`. English has none, and returns each template unchanged."""
    return gettext.translation(DOMAIN, LOCALE_DIRECTORY, [language.replace("-", "_")], fallback=language == "en")


def _map_text_parameters(message: Message, transform: Callable[[str], Any]) -> dict[str, Any]:
    """Apply `transform` to the text of each parameter. Numbers are kept, because their fields may have a format."""
    return {
        name: value if isinstance(value, int | float) else transform(str(value))
        for name, value in message.parameters.items()
    }
