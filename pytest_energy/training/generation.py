"""`profile_generation()`: what a language model's prompt and its generated tokens cost."""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..errors import needs_extra
from ..measuring.compare import compare
from ..measuring.measure import measure
from ..results.measurement import Measurement
from ..sources.pool import Sources
from ..text.console import for_console
from ..text.html import notebook_table
from ..text.tables import align
from ..text.units import format_bytes, format_joules, format_seconds
from ..warning import CodedWarning
from .totals import times

with needs_extra("transformers"):
    import torch
    from transformers import LogitsProcessorList, StoppingCriteriaList, StopStringCriteria

    from .layers import left_as_it_was

PROMPT, WHOLE = "prompt", "generate"

_DRAFTS = "it drafts tokens while it reads the prompt, so the two cannot be told apart"
_REPEATS = "the call is repeated, and each would find it as the last one left it"
_REFUSED = {
    **dict.fromkeys(("assistant_model", "prompt_lookup_num_tokens"), _DRAFTS),
    **dict.fromkeys(("assistant_early_exit", "use_mtp"), _DRAFTS),
    **dict.fromkeys(("past_key_values", "cache", "streamer"), _REPEATS),
    "custom_generate": "its own loop may not stop after the prompt",
}
_LOST_IN_NOISE = CodedWarning(
    "the generated tokens cost less than the noise of the prompt: ask for more of them",
    "too-few-tokens",
)


@dataclass(frozen=True)
class Tokens:
    """The prompt, or the generated tokens, of one call. `tokens` are those of the whole batch.

    Memory is in bytes above the level at which this part began.
    """

    tokens: int
    joules: float | None
    uncertainty: float | None
    seconds: float | None
    peak_memory: int | None
    peak_gpu_memory: int | None

    @property
    def joules_per_token(self) -> float | None:
        return times(self.joules, 1 / self.tokens if self.tokens else None)

    @property
    def seconds_per_token(self) -> float | None:
        return times(self.seconds, 1 / self.tokens if self.tokens else None)

    @property
    def memory_per_token(self) -> float | None:
        return times(self.peak_memory, 1 / self.tokens if self.tokens else None)


@dataclass(frozen=True, repr=False)
class Generation:
    """What `profile_generation` gives. `joules` and `seconds` are those of the whole call."""

    output: Any
    """What `generate()` returned."""
    whole: Measurement
    _prefill: Measurement
    _decoding: Measurement
    """A single window, which serves only for its memory."""
    _counts: tuple[int, int] = field(repr=False)

    @property
    def prompt(self) -> Tokens:
        """Up to the scores of the first new token, with an encoder's work."""
        of = self._prefill
        return Tokens(
            self._counts[0], of.joules, of.uncertainty, of.seconds, of.peak_memory,
            of.peak_gpu_memory,
        )  # fmt: skip

    @property
    def generated(self) -> Tokens:
        """All the rest of the call."""
        whole, first, peaks = self.whole, self._prefill, self._decoding
        joules = _rest(whole.joules, first.joules)
        doubt = joules and math.hypot(whole.uncertainty or 0, first.uncertainty or 0)
        seconds = _rest(whole.seconds, first.seconds)
        return Tokens(
            self._counts[1], joules, doubt, seconds, peaks.peak_memory, peaks.peak_gpu_memory
        )

    @property
    def joules(self) -> float | None:
        return self.whole.joules

    @property
    def seconds(self) -> float:
        return self.whole.seconds

    @property
    def peak_memory(self) -> int | None:
        return self.whole.peak_memory

    @property
    def provenance(self) -> str:
        return self.whole.provenance

    @property
    def warnings(self) -> list[CodedWarning]:
        rest, found = self.generated, [*self.whole.warnings, *self._prefill.warnings]
        if self.joules is not None and (rest.joules or 0) <= (rest.uncertainty or 0):
            found.append(_LOST_IN_NOISE)
        return list(dict.fromkeys(found))

    def _table(self) -> list[list[str]]:
        rows = [
            [
                name, f"{part.tokens:,}", format_joules(part.joules, part.uncertainty),
                format_joules(part.joules_per_token), format_seconds(part.seconds),
                format_seconds(part.seconds_per_token), format_bytes(part.peak_memory),
            ]
            for name, part in (("prompt", self.prompt), ("generated", self.generated))
        ]  # fmt: skip
        return [["", "tokens", "energy", "a token", "time", "a token", "peak memory"], *rows]

    @property
    def _caption(self) -> str:
        whole = f"{format_joules(self.joules, self.whole.uncertainty)} ({self.provenance})"
        return f"the whole call: {whole}, {format_seconds(self.seconds)}"

    def __repr__(self) -> str:
        if not isinstance(self.whole, Measurement):  # under pytest without --energy
            return repr(self.whole)
        warnings = (f"warning: {warning}" for warning in self.warnings)
        return for_console("\n".join([self._caption, *align(self._table()), *warnings]))

    def _repr_html_(self) -> str:
        return notebook_table(self._caption, self._table(), self.warnings)


def _rest(whole: float | None, part: float | None) -> float | None:
    return None if whole is None or part is None or part > whole else whole - part


def profile_generation(
    model: Any,
    inputs: Any,
    *,
    min_time: float | None = None,
    rounds: int | None = None,
    sources: Sources = None,
    energy: Any = None,
    **options: Any,
) -> Generation:
    """Split a transformers model's `generate()` into its prompt and its generated tokens.

    >>> tokens = profile_generation(model, tokenizer(text, return_tensors="pt"), max_new_tokens=64)
    >>> tokens.prompt.joules, tokens.generated.joules_per_token

    The whole call takes turns with one that stops after the prompt, and the tokens cost the
    difference. That holds for a GPU too, whose sensor is too slow to split a single call. Every
    call draws the same random numbers, and the model is left as it was.

    Args:
        inputs: What a tokenizer gives, or a tensor of token ids.
        min_time, rounds, sources: As in `compare()`.
        energy: pytest's ``energy`` fixture, to gate the results "prompt" and "generate".
        options: For `generate()`, such as ``max_new_tokens``.
    """
    if not (isinstance(model, torch.nn.Module) and hasattr(model, "generate")):
        raise TypeError(f"expected a model with generate(), got {type(model).__name__}")
    if energy is not None and sources is not None:
        raise ValueError("with the energy fixture, the sources are those of the pytest run")
    call = _Call(
        model, {**(inputs if isinstance(inputs, Mapping) else {"input_ids": inputs})} | options
    )
    plan: dict[str, Any] = {"min_time": min_time, "rounds": rounds, "sources": sources}
    plan = {name: value for name, value in plan.items() if value is not None}
    with left_as_it_was(model):
        output, generated, decoding = call.observe(sources if energy is None else "estimate")
        candidates = {PROMPT: call.prefill, WHOLE: call.generate}
        found = (compare if energy is None else energy.compare)(candidates, **plan)
    return Generation(
        output, found[WHOLE], found[PROMPT], decoding, (call.prompt_tokens, generated)
    )


class _PromptRead(Exception):
    """Ends a call. A stopping criterion would not do: on a GPU it is looked at a step late."""


class _Call:
    """One call of `generate()`, which can be repeated whole or in part."""

    def __init__(self, model: Any, arguments: dict[str, Any]) -> None:
        self._model, self._arguments = model, arguments
        for name, cause in _REFUSED.items():
            if (value := self._setting(name)) is not None and value is not False:
                raise ValueError(f"profile_generation cannot take {name}: {cause}")
        ends = self._setting("eos_token_id")
        self._ends = set() if ends is None else set(torch.as_tensor(ends).flatten().tolist())
        self._pad = self._setting("pad_token_id")
        self._gpus = sorted({each.device.index for each in model.parameters() if each.is_cuda})
        self.prompt_tokens = self._count_prompt()

    def _setting(self, name: str) -> Any:
        """As `generate()` finds it."""
        if name in self._arguments:
            return self._arguments[name]
        configs = self._arguments.get("generation_config"), self._model.generation_config
        return next((v for each in configs if (v := getattr(each, name, None)) is not None), None)

    def _count_prompt(self) -> int:
        given = self._arguments
        ids, embeddings = given.get("input_ids"), given.get("inputs_embeds")
        prompt = ids if embeddings is None else embeddings
        if not isinstance(prompt, torch.Tensor) or prompt.ndim < 2:
            raise ValueError(
                "the inputs need a batch of input_ids or inputs_embeds, as from "
                'tokenizer(text, return_tensors="pt")'
            )
        if (mask := given.get("attention_mask")) is not None:
            count = int(mask.count_nonzero())
        elif prompt is ids and self._pad is not None and self._pad not in self._ends:
            count = int((prompt != self._pad).sum())
        else:
            count = prompt.shape[0] * prompt.shape[1]
        if (mask := given.get("decoder_attention_mask")) is not None:
            return count + int(mask.count_nonzero())
        return count + (
            0 if (more := given.get("decoder_input_ids")) is None else int(more.numel())
        )

    def _run(self, at_scores: Callable[..., Any] | None = None, **changes: Any) -> Any:
        if at_scores:
            given = self._arguments.get("logits_processor") or ()
            changes["logits_processor"] = LogitsProcessorList([at_scores, *given])
        with torch.random.fork_rng(self._gpus):
            return self._model.generate(**self._arguments | changes)

    def generate(self) -> None:
        self._run()

    def prefill(self) -> None:
        def stop(ids: Any, scores: Any) -> None:
            raise _PromptRead

        with contextlib.suppress(_PromptRead):
            self._run(stop)

    def observe(self, sources: Sources) -> tuple[Any, int, Measurement]:
        """A call's output, how many tokens it made, and a window around their making."""
        starts, windows, stopped_at = list[int](), list[Measurement](), dict[int, int]()

        def begin(stack: contextlib.ExitStack, ids: Any, scores: Any) -> Any:
            if not starts:
                starts.append(ids.shape[1])
                windows.append(stack.enter_context(measure(sources=sources)))
            return scores

        criteria = StoppingCriteriaList(self._arguments.get("stopping_criteria") or ())
        if (strings := self._setting("stop_strings")) and self._arguments.get("tokenizer"):
            criteria.append(StopStringCriteria(self._arguments["tokenizer"], strings))

        def note_stops(ids: Any, scores: Any, **more: Any) -> Any:
            is_done = criteria(ids, scores, **more)
            for row in is_done.nonzero().flatten().tolist():
                stopped_at.setdefault(row, ids.shape[1])
            return is_done

        self.prefill()  # what is made only once, on first use, is no part of the tokens' memory
        with contextlib.ExitStack() as stack:
            spy = {"stopping_criteria": StoppingCriteriaList([note_stops])} if criteria else {}
            output = self._run(partial(begin, stack), **spy)
        if not starts:
            raise ValueError("the model's generate() scored no token, so there is nothing to split")
        rows = getattr(output, "sequences", output).tolist()
        has_beams = (self._setting("num_beams") or 1) > 1
        # Without an end token, a row that has stopped is not padded but goes on.
        stops = stopped_at if self._ends and not has_beams else {}
        made = (row[starts[0] : stops.get(index)] for index, row in enumerate(rows))
        return output, sum(self._length(row, has_beams) for row in made), windows[0]

    def _length(self, row: list[int], has_beams: bool) -> int:
        """Up to and with its end token. A beam that stopped without one ends in padding."""
        length = next((n for n, token in enumerate(row, 1) if token in self._ends), len(row))
        while has_beams and length and row[length - 1] in {self._pad, -1} - self._ends:
            length -= 1
        return length
