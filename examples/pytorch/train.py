"""Data-parallel training that can be stopped at any step and resumed, and still ends with the same weights.

Muster asks three things of a `preempt: checkpoint` job:

1. On the stop signal, save under MUSTER_CHECKPOINT_DIR and exit.
2. Once a save is durable, append `checkpoint PATH` to the file MUSTER_REPORT.
3. If MUSTER_RESUME_FROM is set, start from that path.

The model is small and trains on the CPU, so this runs anywhere. Without Muster:

    torchrun --nproc-per-node 2 train.py                                        # Ctrl-C saves and stops
    torchrun --nproc-per-node 2 train.py --resume-from checkpoints/step-42.pt
"""

import argparse
import hashlib
import os
import signal
import sys
import time
from pathlib import Path
from types import FrameType

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FEATURES = 32
HIDDEN = 64
BATCH = 64


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=600, help="steps to train for (default: %(default)s)")
    parser.add_argument("--step-seconds", type=float, default=0.1, help="pause per step (default: %(default)s)")
    parser.add_argument(
        "--save-every", type=int, default=100, help="steps between saves, or 0 for none (default: %(default)s)"
    )
    parser.add_argument(
        "--save-seconds", type=float, default=0, help="pause inside the save on a stop, to stand for a large model"
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="where to write the final weights")
    parser.add_argument(
        "--checkpoint-dir",
        type=Path,
        default=os.environ.get("MUSTER_CHECKPOINT_DIR", "checkpoints"),
        help="where to save (default: MUSTER_CHECKPOINT_DIR, or ./checkpoints)",
    )
    parser.add_argument(
        "--resume-from",
        type=Path,
        default=os.environ.get("MUSTER_RESUME_FROM"),
        help="checkpoint to start from (default: MUSTER_RESUME_FROM)",
    )
    arguments = parser.parse_args()
    for name in ("steps", "step_seconds", "save_every", "save_seconds"):
        if getattr(arguments, name) < 0:
            parser.error(f"--{name.replace('_', '-')} must not be negative")
    return arguments


class StopRequest:
    """Notes the stop signal. The handler does no more, because it may run in the middle of a step."""

    def __init__(self) -> None:
        self.signalled = False
        signal.signal(signal.SIGTERM, self.handle)
        signal.signal(signal.SIGINT, self.handle)

    def handle(self, _number: int, _frame: FrameType | None) -> None:
        self.signalled = True

    def agreed(self) -> bool:
        """Whether any rank was signalled. Signals arrive at different times, but all ranks must stop at one step."""
        flag = torch.tensor(int(self.signalled))
        dist.all_reduce(flag, op=dist.ReduceOp.MAX)
        return bool(flag)


def say(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def report(line: str) -> None:
    if dist.get_rank() == 0 and (path := os.environ.get("MUSTER_REPORT")):
        with open(path, "a", encoding="utf-8") as file:
            file.write(f"{line}\n")


def write_durably(state: object, path: Path, pause: float = 0) -> None:
    """Leaves all of `state` at `path` or none of it, even if the process is killed or the machine loses power."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        torch.save(state, file)
        time.sleep(pause)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    # A rename is durable only once its folder is.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def save(model: nn.Module, optimizer: torch.optim.Optimizer, step: int, folder: Path, pause: float) -> None:
    # Every rank holds the same state, so one copy is the whole gang's.
    if dist.get_rank() == 0:
        # A file per step, because Muster falls back to an older checkpoint if the newest will not load.
        path = folder.absolute() / f"step-{step}.pt"
        write_durably({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, path, pause)
        report(f"checkpoint {path}")
        say(f"saved step {step}")
    # No rank may exit before the save is done: torchrun stops the others when one fails.
    dist.barrier()


def load(model: nn.Module, optimizer: torch.optim.Optimizer, path: Path) -> int:
    state = torch.load(path, weights_only=True)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return int(state["step"])


def batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Depends on the step and rank alone, so a checkpoint needs no position in the data and no random state."""
    generator = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
    inputs = torch.randn(BATCH, FEATURES, generator=generator)
    return inputs, torch.sin(inputs @ torch.linspace(-0.3, 0.3, FEATURES)).unsqueeze(1)


def average_in_rank_order(_state: object, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Averages gradients with the same rounding in every run. Only bit-for-bit resumption needs this.

    An all-reduce adds in an order that depends on a value's place in its bucket, and DistributedDataParallel
    rearranges its buckets after a process's first step. With three ranks or more, a resumed run would drift.
    """
    parts = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]
    gathered = dist.all_gather(parts, bucket.buffer(), async_op=True).get_future()

    def average(done: torch.futures.Future[list[torch.Tensor]]) -> torch.Tensor:
        done.wait()  # Raises if a rank was lost.
        return sum(parts[1:], start=parts[0]) / len(parts)

    return gathered.then(average)


def digest(model: nn.Module) -> str:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    return hashlib.sha256(bytes(weights.view(torch.uint8).tolist())).hexdigest()


def train(arguments: argparse.Namespace) -> bool:
    """Returns whether training reached its last step."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
    step = load(model, optimizer, arguments.resume_from) if arguments.resume_from else 0
    parallel = DistributedDataParallel(model)
    parallel.register_comm_hook(None, average_in_rank_order)

    # Until here there is nothing to save, and a signal should end the process even while it waits for its peers.
    stop = StopRequest()
    say(f"starting at step {step}")

    while step < arguments.steps:
        inputs, targets = batch(step)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(parallel(inputs), targets)
        loss.backward()
        optimizer.step()
        step += 1
        say(f"step {step} loss {loss.item():.6f}")
        report(f"progress step={step} loss={loss.item():.6f}")
        time.sleep(arguments.step_seconds)

        if stop.agreed():
            save(model, optimizer, step, arguments.checkpoint_dir, arguments.save_seconds)
            return False
        if arguments.save_every and step % arguments.save_every == 0:
            save(model, optimizer, step, arguments.checkpoint_dir, pause=0)

    if arguments.output and dist.get_rank() == 0:
        write_durably(model.state_dict(), arguments.output)
    say(f"weights {digest(model)}")
    return True


def main() -> int:
    arguments = parse_arguments()
    # How a sum is split between threads changes its rounding, and the next node may have more cores.
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    finished = train(arguments)
    dist.destroy_process_group()
    # Unfinished training must not look like success, whoever sent the signal.
    return 0 if finished else 128 + signal.SIGTERM


if __name__ == "__main__":
    sys.exit(main())
