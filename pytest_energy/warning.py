"""Warnings that travel with a figure."""


class CodedWarning(str):
    """Text for people, with a `code` for programs: the wording may change, and the code stays.

    >>> warning = CodedWarning("the window is too short for rapl", "too-short")
    >>> warning.code
    'too-short'
    """

    code: str

    def __new__(cls, text: str, code: str = "") -> "CodedWarning":
        warning = super().__new__(cls, text)
        warning.code = code
        return warning
