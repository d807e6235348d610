"""Keeping a smart plug's password out of messages and results."""

_HIDDEN = "***"


def without_passwords(text: str) -> str:
    """For one word of a command, or a source's name such as ``shelly:http://admin:x@plug``."""
    if "@" not in text and "password=" not in text:
        return text
    import re

    text = re.sub(r"(?<=[?&]password=).*", _HIDDEN, text, flags=re.DOTALL)
    return re.sub(r"((?:shelly|tasmota):(?:\w+://)?|\w+://)\S.*@", rf"\1{_HIDDEN}@", text)
