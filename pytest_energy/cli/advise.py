"""Find a cheaper version of a torch model, and measure what it saves."""

import argparse
import io
import pkgutil
import re
import sys
import tempfile
from operator import attrgetter
from pathlib import Path
from typing import Any

from ..errors import EnergyError, needs_extra
from ..runtime.outputs import beginning_of, check_replaceable, write_atomically

_ARCHIVE = "pytest-energy"
"""torch names the folder inside its archive after the file, and that marks a model as ours."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL",
        help="module:name or file.py:name of a model, or of a function that makes it"
    )  # fmt: skip
    parser.add_argument(
        "--input", required=True, metavar="BATCH",
        help="a tensor saved as .pt or .npy, or a shape such as 8x3x224x224 for random numbers",
    )  # fmt: skip
    parser.add_argument(
        "--data", metavar="FILE", help="more inputs, as one .pt or .npy tensor, to fit and check on"
    )
    parser.add_argument("--min-agreement", type=float, help="the share of the answers to keep")
    parser.add_argument(
        "--fine-tune", type=int, default=0, metavar="PASSES", help="train the factors on --data"
    )
    parser.add_argument("--no-int8", action="store_true", help="keep every layer in floats")
    parser.add_argument("--max-error", type=float, help="of the output, relative")
    parser.add_argument("--quality", metavar="FUNCTION", help="named as MODEL is; scores a model")
    parser.add_argument("--min-quality", type=float, help="the score to keep")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--source", action="append", help="as in measure(); repeatable")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keep decompositions there")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE",
        help="save the new model: by save_model as .safetensors, or else by torch.save",
    )  # fmt: skip


def _named(text: str) -> Any:
    place, _, name = text.rpartition(":")
    is_file = place.endswith(".py")
    sys.path.insert(0, str(Path(place).parent.absolute() if is_file else Path.cwd()))
    try:
        # Imported, not run, so that a saved model can find its class again.
        module = pkgutil.resolve_name(f"{Path(place).stem if is_file else place}:")
        if is_file and not Path(place).samefile(getattr(module, "__file__", None) or "."):
            raise EnergyError(f"{place} has the name of {module}: rename the file")
        return attrgetter(name)(module)
    except (ImportError, AttributeError, ValueError, OSError) as error:
        raise EnergyError(
            f"{text} is not module:name or file.py:name of anything: {error}"
        ) from error


def _batch(option: str, text: str) -> Any:
    import numpy
    import torch

    if re.fullmatch(r"\d+([x,]\d+)+", text):
        print("warning: errors on random numbers say little about real data", file=sys.stderr)
        shape = [int(size) for size in re.split("[x,]", text)]
        return torch.randn(shape, generator=torch.Generator().manual_seed(0))
    try:
        if text.endswith(".npy"):
            return torch.from_numpy(numpy.load(text))
        return torch.as_tensor(torch.load(text, map_location="cpu", weights_only=True))
    except Exception as error:  # each loader has errors of its own
        raise EnergyError(f"{option} {text} is not a shape or a saved tensor: {error}") from error


def _is_our_archive(path: Path) -> bool:
    return f"{_ARCHIVE}/data.pkl".encode() in beginning_of(path, 100)


def execute(options: argparse.Namespace) -> int:
    with needs_extra("tensor"):
        import torch

        from ..workloads.adviser import advise, save_model
        from ..workloads.adviser._files import check_safetensors_path

    pickled = options.output and options.output.suffix != ".safetensors"
    if pickled:
        check_replaceable(options.output, "model", _is_our_archive)
    elif options.output:
        check_safetensors_path(options.output)
    batch, model = _batch("--input", options.input), _named(options.model)
    more = options.data and _batch("--data", options.data)
    if callable(model) and not isinstance(model, torch.nn.Module):
        try:
            model = model()
        except TypeError as error:
            raise EnergyError(
                f"{options.model} failed, called with no arguments: {error}"
            ) from error
    if not isinstance(model, torch.nn.Module):
        raise EnergyError(f"{options.model} gives a {type(model).__name__}, not a torch.nn.Module")
    if pickled:
        try:
            torch.save(model, io.BytesIO())  # now, and not after minutes of measuring
        except Exception as error:
            raise EnergyError(f"{options.model} cannot be saved to --output: {error}") from error
    dtype = next((p.dtype for p in model.parameters() if batch.is_floating_point()), batch.dtype)
    try:
        advice = advise(
            model.to(options.device), batch.to(options.device, dtype), options.max_error,
            quality=options.quality and _named(options.quality), min_quality=options.min_quality,
            data=more.to(options.device, dtype).split(len(batch)) if options.data else None,
            min_agreement=options.min_agreement, fine_tune=options.fine_tune,
            int8=not options.no_int8, sources=options.source, cache=options.cache,
        )  # fmt: skip
    except (ValueError, TypeError, RuntimeError, AssertionError, LookupError, OSError) as error:
        raise EnergyError(f"{options.model} on {tuple(batch.shape)}: {error}") from error
    print(advice)
    if pickled:
        with tempfile.TemporaryDirectory() as folder:
            torch.save(advice.model, archive := Path(folder, f"{_ARCHIVE}.pt"))
            write_atomically(options.output, archive.read_bytes())
    elif options.output:
        save_model(advice.model, options.output)
    return 0
