"""One run in a framework. Usage: runs.py FRAMEWORK PHASE. Each rank writes what it saw to PHASE-RANK.json."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import torch

import bale

PHASE, seen = sys.argv[2], {"trained": [], "validated": []}


def with_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            seen["trained"].append(batch["id"].tolist())
            assert isinstance(batch["tokens"].values, torch.Tensor)
            return self.weight**2

        def validation_step(self, batch):
            everyones = self.all_gather({"id": batch["id"], "valid": batch["valid"]})
            if not self.trainer.sanity_checking:
                seen["validated"] += everyones["id"][everyones["valid"].bool()].tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    # They are made before Lightning has started the other process.
    dataset = bale.open("x.bale", schema={"tokens": bale.Field("int64", (None,))})
    train = bale.Loader(dataset, 2, shuffle=True, arrays="torch")
    valid = bale.Loader(dataset[:13], 2, mask="valid", arrays="torch")
    saving = lightning.pytorch.callbacks.ModelCheckpoint(PHASE, "{step}", save_top_k=-1, every_n_train_steps=1)
    trainer = lightning.Trainer(
        max_epochs=3,
        max_steps=int(os.environ["STOP"]) if PHASE == "stopped" else -1,
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        callbacks=[saving],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(
        Model(), train, valid, ckpt_path=f"stopped/step={os.environ['STOP']}.ckpt" if PHASE == "resumed" else None
    )
    return trainer.global_rank


def with_accelerate():
    from accelerate import Accelerator

    loader = bale.Loader(bale.open("x.bale", fields=["id"])[:23], 2, shuffle=True, mask="valid", arrays="torch")
    accelerator = Accelerator(cpu=True)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    model, optimizer = accelerator.prepare(model, optimizer)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=len(loader))
    accelerator.register_for_checkpointing(loader, scheduler)
    if PHASE == "resumed":
        accelerator.load_state("checkpoint")
    for step, batch in enumerate(loader, 1):
        everyones = accelerator.gather(batch)
        seen["trained"] += everyones["id"][everyones["valid"]].tolist()
        optimizer.step()
        scheduler.step()
        seen.setdefault("rates", []).append(scheduler.get_last_lr()[0])
        if PHASE == "stopped" and step == 2:
            accelerator.save_state("checkpoint")
            break
    rank = accelerator.process_index
    accelerator.wait_for_everyone()
    accelerator.end_training()
    return rank


def with_tensor_parallelism():
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    replicas = mesh["dp"]
    loader = bale.Loader(
        bale.open("x.bale"), 2, shuffle=True, rank=replicas.get_local_rank(), world_size=replicas.size()
    )
    seen["trained"] = [number for batch in loader for number in batch["id"].tolist()]
    rank = torch.distributed.get_rank()
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    return rank


def with_jax():
    import jax

    loader = bale.Loader(bale.open("x.bale"), 2, shuffle=True)
    jax.distributed.initialize("127.0.0.1:29519", 2, int(os.environ["PROCESS"]))
    seen["trained"] = [number for batch in loader for number in batch["id"].tolist()]
    return jax.process_index()


def with_the_trainer():
    import transformers

    from bale.integrations.huggingface import causal_lm

    class Trainer(transformers.Trainer):
        def training_step(self, model, inputs, *arguments, **options):
            seen["trained"].append(inputs["input_ids"].tolist())
            return super().training_step(model, inputs, *arguments, **options)

    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1)
    options = {"per_device_train_batch_size": 2, "max_steps": 6, "save_steps": 3, "use_cpu": True, "report_to": []}
    rows = bale.open("x.bale").shuffle(1).pack("tokens", 8, eos=31)
    trainer = Trainer(
        transformers.GPT2LMHeadModel(config),
        transformers.TrainingArguments(PHASE, remove_unused_columns=False, **options),
        data_collator=partial(causal_lm, field="tokens"),
        train_dataset=rows,
    )
    seen["loss"] = trainer.train("whole/checkpoint-3" if PHASE == "resumed" else None).training_loss
    return 0


if __name__ == "__main__":
    rank = globals()[f"with_{sys.argv[1]}"]()
    Path(f"{PHASE}-{rank}.json").write_text(json.dumps(seen))
