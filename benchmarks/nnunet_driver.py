"""Runs in nnU-Net's environment: its stock trainer, with the schedule cut to STEPS on DEVICE."""

import os
import shutil
import sys
from math import ceil
from pathlib import Path

import torch
from nnunetv2.run.run_training import get_trainer_from_args


def main(steps: int, device: str) -> None:
    # As its own command does.
    torch.set_num_threads(os.cpu_count() if device == "cpu" else 1)
    torch.backends.cudnn.benchmark = True
    trainer = get_trainer_from_args("1", "3d_fullres", 0, device=torch.device(device))
    if steps:
        trainer.num_epochs = ceil(steps / 250)
        trainer.num_iterations_per_epoch = steps // trainer.num_epochs
        trainer.num_val_iterations_per_epoch = ceil(trainer.num_iterations_per_epoch / 5)
        trainer.run_training()
        if device == "cpu":
            # In its favour: mirroring would make validation eight times as slow.
            trainer.inference_allowed_mirroring_axes = None
        trainer.perform_actual_validation(False)
        return
    # Untrained weights predict at the same speed as trained ones.
    Path(trainer.preprocessed_dataset_folder).mkdir(exist_ok=True)
    Path(trainer.preprocessed_dataset_folder, "stand-in.b2nd").touch()
    trainer.initialize()
    trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
    trainer.save_checkpoint(f"{trainer.output_folder}/checkpoint_final.pth")
    for old, new in (("nnUNetPlans.json", "plans.json"), ("dataset.json", "dataset.json")):
        source = Path(trainer.preprocessed_dataset_folder_base, old)
        shutil.copyfile(source, Path(trainer.output_folder_base, new))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
