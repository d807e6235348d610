"""Some processors show one counter once for each die. Intel's dies count separately."""


def is_mirror(value: float, first: float, again: float) -> bool:
    """Whether a value shows another counter, which was read just before it and just after."""
    return first <= value <= again if first <= again else not again < value < first
