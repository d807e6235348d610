"""Keeping a smart plug's password out of messages and results."""

_HIDDEN = "***"


def without_passwords(text: str) -> str:
    """For one word of a command, or a source's name such as ``shelly:http://admin:x@plug``."""
    if "@" not in text and "=" not in text:
        return text
    import re

    # A misspelt option is refused, and its value is still the password.
    text = re.sub(r"(?is)([?&;](?:pass\w*|pwd?)=).*", rf"\1{_HIDDEN}", text)
    return re.sub(r"((?:shelly|tasmota):(?:\w+://)?|\w+://)\S.*@", rf"\1{_HIDDEN}@", text)
