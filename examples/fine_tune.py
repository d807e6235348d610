"""Fine-tunes DistilGPT-2 on Python's own manual: torchrun --nproc-per-node 2 fine_tune.py"""

from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

from pytest_energy.transformers import EnergyCallback

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
blocks = torch.tensor(tokenizer(topics["specialnames"]).input_ids[: 20 * 32]).view(20, 32)
data = [{"input_ids": ids, "labels": ids} for ids in blocks]

args = TrainingArguments(
    "out",
    per_device_train_batch_size=2,
    per_device_eval_batch_size=2,
    gradient_accumulation_steps=2,
    num_train_epochs=2,
    eval_strategy="epoch",
    logging_strategy="epoch",
    use_cpu=not torch.cuda.is_available(),
    report_to=[],
)
energy = EnergyCallback(save="energy.json")
trainer = Trainer(model, args, train_dataset=data[:16], eval_dataset=data[16:], callbacks=[energy])
trainer.train()
if trainer.is_world_process_zero():
    print(energy.job)
