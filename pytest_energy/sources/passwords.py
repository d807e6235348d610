"""Keeping a smart plug's password out of messages and results."""

import re

_HIDDEN = "***"


def without_passwords(text: str) -> str:
    """For a source's name, such as ``shelly:http://admin:x@plug``."""
    # A misspelt option is refused, and its value is still the password.
    text = re.sub(r"(?is)([?&;](?:pass\w*|pwd?)=).*", rf"\1{_HIDDEN}", text)
    return re.sub(r"((?:shelly|tasmota):(?:\w+://)?|\w+://)\S.*@", rf"\1{_HIDDEN}@", text)
