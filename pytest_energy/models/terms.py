"""The predictors of each model."""

from collections.abc import Callable

from .observations import Work

Terms = dict[str, float]
_NOTHING = Work(0, 0, 0, 0)


def _products(macs: float, size: float) -> Terms:
    return {"MACs²": macs**2, "bytes²": size**2, "MACs × bytes": macs * size}


def _thesis(
    memory: str | None, quadratic: bool = False
) -> Callable[[Work | None, Work], Terms | None]:
    def terms(reference: Work | None, work: Work) -> Terms | None:
        macs = reference.macs - work.macs if reference else work.macs
        found: Terms = {"constant": 1, "MACs saved" if reference else "MACs": macs}
        if memory:
            before, after = getattr(reference or _NOTHING, memory), getattr(work, memory)
            if before is None or after is None:
                return None
            found["bytes added" if reference else "bytes"] = added = after - before
            if quadratic:
                found |= _products(macs, added)
        return found

    return terms


def _by_method(reference: Work | None, work: Work) -> Terms | None:
    """A MAC does not cost the same in each method, and weights have to be loaded too."""
    found: Terms = {}
    for name, each in (("reference", reference), (work.method or "layer", work)):
        if each:
            found[f"{name} MACs"] = each.macs
            found[f"{name} bytes"] = each.intermediate_bytes
            if each.parameters is not None:
                found[f"{name} parameters"] = each.parameters
    return {**found, f"{work.method} constant".strip(): 1}


MODELS: dict[str, Callable[[Work | None, Work], Terms | None]] = {
    "macs": _thesis(None),
    "linear-calculated": _thesis("intermediate_bytes"),
    "linear-measured": _thesis("peak_memory"),
    "quadratic-calculated": _thesis("intermediate_bytes", quadratic=True),
    "quadratic-measured": _thesis("peak_memory", quadratic=True),
    "by-method": _by_method,
}


def quantities(kind: str, reference: Work | None, work: Work) -> Terms:
    """What must lie within the fitted range for a prediction to be trusted.

    These are the terms, without the constants and the products of other terms. A small saving of a
    layer far larger than any that was measured is new ground too, so the reference's size counts.
    """
    terms = MODELS[kind](reference, work) or {}
    found = {
        name: value
        for name, value in terms.items()
        if not name.endswith("constant") and name not in _products(0, 0)
    }
    return found | {"reference MACs": reference.macs} if reference else found
