"""What the trainers' callbacks cost, and how right gathered totals and joules for a token are.

python benchmarks/training.py [transformers] [lightning] [gather] [generation]

It needs Linux, and `generation` downloads DistilGPT-2.
"""

import contextlib
import io
import logging
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist

from pytest_energy import Domain, Recorder, compare

STEP_SECONDS, STEPS = 0.02, 600
DATA = [{"x": torch.ones(2)}] * (2 * STEPS)


class Net(torch.nn.Module):
    """It keeps busy for 20 ms a step, and takes turns with another, so both meet the same noise."""

    def __init__(self, own_turn, other_turn):
        super().__init__()
        self.layer, self.turns = torch.nn.Linear(2, 1), (own_turn, other_turn)
        self.began, self.steps = None, []

    def forward(self, x):
        if self.began:
            self.steps.append(time.perf_counter() - self.began)
            self.turns[1].release()
        self.turns[0].acquire()
        self.began = time.perf_counter()
        while time.perf_counter() < self.began + STEP_SECONDS:
            pass
        return {"loss": self.layer(x).square().mean()}


def with_transformers(net, folder, measured, log_steps):
    from transformers import Trainer, TrainingArguments

    from pytest_energy.transformers import EnergyCallback

    arguments = TrainingArguments(
        folder, use_cpu=True, report_to=[], disable_tqdm=True, num_train_epochs=1,
        per_device_train_batch_size=2, save_strategy="no", logging_steps=log_steps,
    )  # fmt: skip
    callbacks = [EnergyCallback(f"{folder}/energy.json")] if measured else []
    Trainer(net, arguments, train_dataset=DATA, callbacks=callbacks).train()


def with_lightning(net, folder, measured, log_steps):
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.loggers import CSVLogger

    from pytest_energy.lightning import EnergyCallback

    class Module(LightningModule):
        def training_step(self, batch):
            self.log("loss", loss := net(**batch)["loss"])
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(net.parameters(), 0.01)

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    Trainer(
        accelerator="cpu", max_epochs=1, enable_progress_bar=False, enable_model_summary=False,
        enable_checkpointing=False, logger=CSVLogger(folder), log_every_n_steps=log_steps,
        callbacks=[EnergyCallback(f"{folder}/energy.json")] if measured else [],
    ).fit(Module(), torch.utils.data.DataLoader(DATA, 2))  # fmt: skip


def overhead(train, default_log_steps):
    """The file is written by the clock, so here twice as often for a step as in a run alone."""
    forking = multiprocessing.get_context("fork")

    def run(measured, log_steps, turns, means):
        net = Net(turns[measured], turns[not measured])
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            train(net, folder, measured, log_steps)
        means[measured] = statistics.mean(net.steps)
        turns[not measured].release()

    for log_steps in (default_log_steps, 10):
        turns, means = [forking.Semaphore(n) for n in (1, 0)], forking.RawArray("d", 2)
        sides = [forking.Process(target=run, args=(m, log_steps, turns, means)) for m in (0, 1)]
        for side in sides:
            side.start()
        for side in sides:
            side.join()
        print(
            f"{train.__name__}, a log every {log_steps} steps: {means[0] * 1e3:.2f} ms without, "
            f"{means[1] * 1e3:.2f} ms with: {(means[1] - means[0]) / STEP_SECONDS:+.2%} of 20 ms "
            "(target: 1%)"
        )


class Meter:
    """The simulated counter as a meter, which has no origin that the ranks share."""

    name, close = "meter", list

    def __init__(self, path):
        self.path = path

    def open(self):
        self.origin = int(self.path.read_bytes())
        return [Domain("wall", "joules", 0.001)]

    def read(self):
        return [("wall", (int(self.path.read_bytes()) - self.origin) / 1e6, None)]


def rank_main(rank, size, node, folder, as_meter, states, results):
    """Ranks work for uneven times, wait for each other, and rest between windows."""
    os.environ.update(GROUP_RANK=str(node), GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    root, rng = Path(folder, str(node)), random.Random(rank)
    source = Meter(root / "intel-rapl:0/energy_uj") if as_meter else f"rapl:{root}"
    run = Recorder(sources=source, memory=False)
    for _ in range(30):
        time.sleep(rng.uniform(0, 0.02))
        with run.measure("step"):
            states[rank] = 2
            time.sleep(rng.uniform(0.02, 0.06))
            states[rank] = 1
            dist.all_reduce(torch.ones(1))
            states[rank] = 0
    results.put(run.gather().total.joules)


def gathered_error(size, nodes, as_meter, folder):
    """A machine draws 30 W, and 40 W more for each rank at work."""
    forking = multiprocessing.get_context("fork")
    states, results, files = forking.RawArray("i", size), forking.SimpleQueue(), []
    for node in range(nodes):
        (zone := Path(folder, str(node), "intel-rapl:0")).mkdir(parents=True)
        (zone / "name").write_text("package-0")
        (zone / "max_energy_range_uj").write_text(str(2**38))
        (zone / "energy_uj").write_text("0" * 20)
        files.append(os.open(zone / "energy_uj", os.O_WRONLY))
    each = size // nodes
    ranks = [
        forking.Process(
            target=rank_main, args=(n, size, n // each, folder, as_meter, states, results)
        )
        for n in range(size)
    ]
    for rank in ranks:
        rank.start()
    counters, truth, before = [0.0] * nodes, 0.0, time.perf_counter()
    while any(rank.is_alive() for rank in ranks):
        time.sleep(0.0005)
        seconds, before = (now := time.perf_counter()) - before, now
        for node, file in enumerate(files):
            own = states[node * each : (node + 1) * each]
            counters[node] += (joules := (30 + 40 * own.count(2)) * seconds)
            truth += joules if any(own) else 0
            os.pwrite(file, b"%020d" % round(counters[node] * 1e6), 0)
    return results.get() / truth - 1


def gather():
    for size, nodes in ((1, 1), (2, 1), (4, 1), (2, 2), (4, 2)):
        errors = []
        for as_meter in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                errors.append(gathered_error(size, nodes, as_meter, folder))
        print(
            f"{size} ranks on {nodes} machines: {errors[0]:+.2%} from the truth with RAPL, "
            f"{errors[1]:+.2%} with a meter (target: 2%)"
        )


def generation():
    """The parts add up to the profile's own whole by construction, so a plain call is the check."""
    from transformers import AutoModelForCausalLM

    from pytest_energy import profile_generation

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def error(length, new):
        ids = torch.randint(50_000, (1, length), generator=torch.Generator().manual_seed(0))
        options = {"max_new_tokens": new, "min_new_tokens": new, "pad_token_id": 50256}
        plain, found = {"plain": partial(model.generate, ids, **options)}, {}

        def beside_plain(candidates):
            found.update(compare(candidates | plain, rounds=20, memory=False))
            return found

        fixture = SimpleNamespace(compare=beside_plain)
        tokens = profile_generation(model, ids, energy=fixture, **options)
        return (tokens.prompt.joules + tokens.generated.joules) / found["plain"].joules - 1

    for length, new in ((16, 16), (128, 8)):
        print(f"{length} + {new} tokens: {error(length, new):+.2%} from a plain call (target: 3%)")


PARTS = {
    "gather": gather,
    "transformers": partial(overhead, with_transformers, 500),
    "lightning": partial(overhead, with_lightning, 50),
    "generation": generation,  # last, since the others fork, which its threads would not survive
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
