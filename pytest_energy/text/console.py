"""Printing µ, ± and × where the output's code page lacks them."""

import codecs
import sys

ERRORS = "pytest-energy"
"""For the `errors` of a stream."""
_PLAIN = {
    "µ": "u", "μ": "u", "±": "+/-", "×": "x", "−": "-", "₂": "2", "²": "2", "…": "...", "→": "->",
    "✓": "+", "✗": "X",
}  # fmt: skip


def _plainly(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_PLAIN.get(sign) or ascii(sign)[1:-1] for sign in lacking), error.end


codecs.register_error(ERRORS, _plainly)


def for_console(text: str, stream: object = None) -> str:
    """Text that can be written to the stream. By default, to where `print` writes."""
    encoding = getattr(stream or sys.stdout, "encoding", None)
    return text.encode(encoding, ERRORS).decode(encoding) if isinstance(encoding, str) else text
