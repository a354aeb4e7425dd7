"""Training frameworks, used as in their documentation."""

import csv
import tempfile

import accelerate.utils
import lightning
import torch
import torchmetrics
import transformers
from lightning.pytorch.callbacks import DeviceStatsMonitor
from lightning.pytorch.loggers import CSVLogger
from support import allocate_mib, create_small_model, get_driver_bytes, get_stat, touch_tensor


def check_the_hugging_face_trainer_with_memory_metrics():
    config = transformers.LlamaConfig(
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
        vocab_size=512,
    )
    data = [{"input_ids": row, "labels": row} for row in torch.randint(512, (8, 64))]
    with tempfile.TemporaryDirectory() as directory:
        arguments = transformers.TrainingArguments(
            directory,
            per_device_train_batch_size=2,
            num_train_epochs=1,
            bf16=True,
            skip_memory_metrics=False,
            torch_empty_cache_steps=2,
            save_strategy="no",
            report_to="none",
        )
        model = transformers.LlamaForCausalLM(config)
        result = transformers.Trainer(model, arguments, train_dataset=data).train()
    assert result.metrics["train_mem_gpu_alloc_delta"] > 8 * model.num_parameters()
    assert result.metrics["train_mem_gpu_peaked_delta"] > 0
    return result.global_step, sorted(result.metrics), get_stat("requested_bytes.all.peak")


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = create_small_model()
        self.error = torchmetrics.MeanSquaredError()

    def training_step(self, batch):
        outputs = self.layers(batch)
        self.log("error", self.error(outputs, batch[:, :8].contiguous()))
        return outputs.sum()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def check_lightning_with_device_stats_monitor():
    with tempfile.TemporaryDirectory() as directory:
        logger = CSVLogger(directory)
        trainer = lightning.Trainer(
            accelerator="gpu",
            max_epochs=1,
            callbacks=[DeviceStatsMonitor()],
            logger=logger,
            log_every_n_steps=1,
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
        trainer.fit(Classifier(), torch.utils.data.DataLoader(torch.ones(12, 64), batch_size=4))
        with open(logger.experiment.metrics_file_path) as file:
            rows = list(csv.DictReader(file))
    column = "DeviceStatsMonitor.on_train_batch_end/requested_bytes.all.current"
    logged = [float(row[column]) for row in rows if row[column]]
    assert len(logged) == 3
    assert min(logged) > 0
    return logged


def check_accelerate_finds_the_batch_size_that_fits():
    @accelerate.utils.find_executable_batch_size(starting_batch_size=64)
    def allocate_activations(batch_size):
        activations = [touch_tensor(allocate_mib(batch_size * 50)) for _ in range(4)]
        return batch_size, len(activations)

    result = allocate_activations()
    assert get_stat("num_ooms") > 0
    accelerate.utils.release_memory()
    return result, get_stat("num_ooms"), get_driver_bytes()


def check_torchmetrics_keeps_its_state_on_the_device():
    metric_modules = torchmetrics.MeanSquaredError(), torchmetrics.CosineSimilarity()
    metrics = torchmetrics.MetricCollection(list(metric_modules), compute_groups=False).cuda()
    for start in range(3):
        values = torch.arange(start, start + 100.0).view(10, 10).cuda()
        metrics.update(values, values)
    state_sum = torch.cat([batch.cpu() for batch in metrics["CosineSimilarity"].preds]).sum().item()
    return state_sum, {name: str(value.device) for name, value in metrics.compute().items()}
