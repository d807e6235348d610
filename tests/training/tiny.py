"""Tiny trainers, whose simulated sensor moves by a known amount for each thing that they do."""

import torch
from torch import nn

TRAIN_JOULES, EVALUATE_JOULES, SAVE_JOULES = 1.0, 0.25, 3.0
"""For a sample, a sample and a checkpoint."""
SAMPLES, HELD_OUT = 10, 4


class Net(nn.Module):
    def __init__(self, spend, crash_after=None):
        super().__init__()
        self.layer, self.spend, self.left = nn.Linear(2, 1), spend, crash_after

    def forward(self, x, labels):
        if self.training and self.left is not None:
            if not self.left:
                raise ZeroDivisionError
            self.left -= 1
        self.spend(len(x) * (TRAIN_JOULES if self.training else EVALUATE_JOULES))
        return {"loss": (self.layer(x)[:, 0] - labels).square().mean()}


def data(count):
    return [{"x": torch.ones(2), "labels": torch.tensor(1.0)}] * count


def hugging_face(folder, callbacks, spend, crash_after=None, samples=SAMPLES, **options):
    """Two epochs of three steps, of 4, 4 and 2 samples. It evaluates and saves every second."""
    from transformers import Trainer, TrainingArguments

    class Saving(Trainer):
        def _save(self, *args, **kwargs):
            spend(SAVE_JOULES)
            super()._save(*args, **kwargs)

    arguments = TrainingArguments(
        folder, use_cpu=True, report_to=[], disable_tqdm=True, num_train_epochs=2,
        per_device_train_batch_size=2, gradient_accumulation_steps=2, logging_steps=1,
        per_device_eval_batch_size=2, eval_strategy="steps", eval_steps=2, save_steps=2, **options,
    )  # fmt: skip
    sets = {"train_dataset": data(samples), "eval_dataset": data(HELD_OUT)}
    return Saving(Net(spend, crash_after), arguments, callbacks=callbacks, **sets)


def lightning(folder, callbacks, spend, crash_after=None, **options):
    """As `hugging_face`, but it evaluates after each epoch. Gives the trainer and its module."""
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.loggers import CSVLogger

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net(spend, crash_after)

        def training_step(self, batch):
            return self.net(**batch)["loss"]

        validation_step = test_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def train_dataloader(self):
            return torch.utils.data.DataLoader(data(SAMPLES), 2)

        def val_dataloader(self):
            return torch.utils.data.DataLoader(data(HELD_OUT), 2)

        test_dataloader = val_dataloader

        def on_save_checkpoint(self, checkpoint):
            spend(SAVE_JOULES)

    saving = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    trainer = Trainer(
        accelerator="cpu", max_epochs=2, accumulate_grad_batches=2, log_every_n_steps=1,
        num_sanity_val_steps=0, enable_progress_bar=False, enable_model_summary=False,
        logger=CSVLogger(folder, version=0), callbacks=[*callbacks, saving], **options,
    )  # fmt: skip
    return trainer, Module()
