"""Refusing scans that a model cannot handle."""

from dataclasses import replace

from finevox.errors import InputError
from finevox.inference.info import ModelInfo
from finevox.io.channels import channel_key
from finevox.modality import why_not_hu, why_not_stripped
from finevox.volume import Volume


def screened(scan: Volume, info: ModelInfo) -> Volume:
    """`scan`, with its channels in the model's order."""
    if scan.modality and info.modality and scan.modality != info.modality:
        raise InputError(f"{scan.name}: is {scan.modality}, and the model is for {info.modality}.")
    scan = with_channels(scan, info.channel_names).require_finite()
    if "hounsfield" in info.requires and (cause := why_not_hu(scan)):
        raise InputError(f"{scan.name}: {cause}. The model needs a CT in Hounsfield units.")
    if "no skull" in info.requires and (cause := why_not_stripped(scan)):
        raise InputError(
            f"{scan.name}: {cause}. The model needs a brain on a background of zeros, as in "
            "BraTS. Strip the skull first."
        )
    return scan


def with_channels(scan: Volume, wanted: tuple[str, ...]) -> Volume:
    """Channels are matched by name where the scan has names, and else taken in order."""
    if len(wanted) > 1 and scan.channel_names and scan.channel_names != wanted:
        keys = [channel_key(name) for name in scan.channel_names]
        if missing := [name for name in wanted if channel_key(name) not in keys]:
            raise InputError(f"{scan.name}: lacks channel {', '.join(missing)}.")
        order = [keys.index(channel_key(name)) for name in wanted]
        return replace(scan, array=scan.array[..., order], channel_names=wanted)
    if scan.channels != len(wanted):
        raise InputError(
            f"{scan.name}: has {scan.channels} channel(s), and the model needs "
            f"{len(wanted)}: {', '.join(wanted)}."
        )
    return scan
