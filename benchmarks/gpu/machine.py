"""Print the device, the CPU and the library versions."""

import re
from pathlib import Path

import torch

from benchmarks.gpu.options import create_parser
from rotsig.acceleration import get_device_name, initialize_device, resolve_precision
from rotsig.errors import exit_on_user_error
from rotsig.store.environment import describe_environment


def main() -> None:
    device = initialize_device(create_parser(__doc__).parse_args().device)
    metadata = describe_environment(get_device_name(device), resolve_precision(device, "auto"))
    if device.type == "cuda":
        metadata["memory"] = f"{torch.cuda.get_device_properties(device).total_memory / 1e9:.0f} GB"
        metadata |= {"CUDA": torch.version.cuda, "cuDNN": torch.backends.cudnn.version()}
    cpu_names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    metadata["CPU"] = ", ".join([*cpu_names[:1], torch.backends.cpu.get_cpu_capability()])
    print(*(f"- {name}: {value}" for name, value in metadata.items()), sep="\n")


if __name__ == "__main__":
    with exit_on_user_error():
        main()
