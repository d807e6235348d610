"""What the ranks of real gloo jobs do. They are forked, so the libraries are imported once."""

import fcntl
import os
import pickle
import shutil
import signal
import socket
import time
import traceback
from pathlib import Path

import accelerate
import tiny
import torch
import torch.distributed as dist
from simulators import Powercap, burn
from torch import nn
from transformers import Trainer, TrainerCallback  # noqa: F401

from pytest_energy import Recorder
from pytest_energy.transformers import EnergyCallback
from pytest_energy.workloads.conv import factorize


class Machine:
    def __init__(self, folder):
        self.powercap = Powercap(folder).zone("intel-rapl:0", "package-0")

    def joules(self):
        return int((self.powercap.path("intel-rapl:0") / "energy_uj").read_text()) / 1e6

    def spend(self, joules):
        with (self.powercap.root / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.powercap.add(joules)


def loop(rank, machine):
    """Rank r spends r + 1 J in each of 3 forward windows, twice that backward, and 1 J between."""
    run = Recorder(sources=machine.powercap.source, memory=False)
    for step in range(3):
        machine.spend(1 if step else 0)
        dist.barrier()
        for window, joules in (("forward", rank + 1), ("backward", 2 * rank + 2)):
            with run.measure(window, units=8):
                machine.spend(joules)
            dist.barrier()
    return run


def shared(rank, machine):
    return loop(rank, machine).gather()


class Burning:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        burn(0.1)
        return 0


def everything(rank, machine):
    loop(rank, machine).save("both.json")

    run = Recorder(sources="estimate:10", memory=False)
    with run.measure("load"):
        list(torch.utils.data.DataLoader(Burning(), num_workers=1))
    found = {"loading": run["load"], "loaded": run.gather()}
    found["lean"] = [train_lean(rank, *case) for case in LEAN]

    def train(path, checkpoint=None):
        energy = EnergyCallback(path, sources=machine.powercap.source)
        trainer = tiny.hugging_face("out", [energy, StartTogether()], machine.spend, samples=16)
        before = machine.joules()
        trainer.train(checkpoint)
        return energy.job, trainer.state.log_history[-1], machine.joules() - before

    found["job"], found["log"], found["truth"] = train("trainer.json")
    if not rank:
        shutil.copy("trainer.json", "resumed.json")
    dist.barrier()
    found["resumed"], _, found["again"] = train("resumed.json", "out/checkpoint-2")
    return found


class StartTogether(TrainerCallback):
    def on_train_begin(self, *args, **kwargs):
        dist.barrier()


LEAN = [("conv", "tucker", "lean"), ("conv", "tt", "lean"), ("linear", "tucker", "lean")]
LEAN += [("conv", "tucker", "tltorch")]


def train_lean(rank, kind, method, engine):
    torch.manual_seed(rank)
    dense = nn.Conv2d(8, 16, 3) if kind == "conv" else nn.Linear(32, 64)
    with torch.no_grad():  # weights of another structure, which is sure to get other ranks
        dense.weight[:, dense.weight.shape[1] // 4 :] *= 1e-3 if rank else 1
    layer = factorize(dense, method, 0.3, engine=engine, iterations=1)
    before, optimizer = layer.ranks, torch.optim.SGD(layer.parameters(), 0.1)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(layer))
    batch, outputs = torch.ones((1, 8, 3, 3) if kind == "conv" else (1, 32)), []
    for _ in range(2):
        model(batch * (rank + 1)).square().mean().backward()
        optimizer.step()
        with torch.no_grad():
            outputs.append(layer(batch).flatten().tolist())
    return before, layer.ranks, outputs


def dying(rank, machine, victim):
    run = loop(rank, machine)
    if rank == victim:
        time.sleep(0.1)  # for the others to leave the barrier
        os._exit(0)
    return run.gather(timeout=0.5)


def launch(folder, work, size, nodes=1, **arguments):
    """What `work` returned on each rank that lived."""
    machines = [Machine(folder / f"machine-{node}") for node in range(nodes)]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    children = []
    for rank in range(size):
        if pid := os.fork():
            children.append(pid)
            continue
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(300)
            os.chdir(folder)
            torch.set_num_threads(1)
            node, local = divmod(rank, size // nodes)
            os.environ.update(
                MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), RANK=str(rank),
                WORLD_SIZE=str(size), GROUP_RANK=str(node), LOCAL_RANK=str(local),
                LOCAL_WORLD_SIZE=str(size // nodes), GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1",
            )  # fmt: skip
            accelerate.state.AcceleratorState._reset_state(True)  # earlier tests ran alone
            dist.init_process_group("gloo")
            Path(f"{rank}.pickle").write_bytes(
                pickle.dumps(work(rank, machines[node], **arguments))
            )
        except BaseException:
            Path(f"{rank}.failure").write_text(traceback.format_exc())
        finally:
            os._exit(0)
    for pid in children:
        os.waitpid(pid, 0)
    for failure in folder.glob("*.failure"):
        raise AssertionError(failure.read_text())
    return [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("*.pickle"))]
