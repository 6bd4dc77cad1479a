"""From settings to a trained run: the trainer, checkpoints, metrics and the folder that holds them."""
