"""Equation 2 over global slots: the fused kernel beside einsum and softmax, each in a process of its own."""

from collections.abc import Iterator

from benchmarks.speed.timing import Folders, Row, Timing, process, python

# A batch of 8, 5 targets, 128 slots and keys of 32.
_SCRIPT = """
import sys, torch
from benchmarks.speed.timing import best_of
from dco_cli.models.operators.coupling import couple_all

def written_out(keys, values, psi):
    return torch.einsum("boqs,bos->boq", torch.einsum("bosd,qd->boqs", keys, psi).softmax(-1), values)

couple, is_training = {"ours": couple_all, "peer": written_out}[sys.argv[1]], sys.argv[2] == "True"
shapes = (8, 5, 128, 32), (8, 5, 128), (32768, 32)
keys, values, psi = ((0.5 * torch.randn(shape)).requires_grad_(is_training) for shape in shapes)
torch.testing.assert_close(couple_all(keys, values, psi[:99]), written_out(keys, values, psi[:99]))

def work():
    loss = couple(keys, values, psi).square().sum()
    return loss.backward() if is_training else loss

print(best_of(work).seconds)
"""


def rows(folders: Folders) -> Iterator[Row]:
    def timed(side: str, is_training: bool) -> Timing:
        timing = process(python("-c", _SCRIPT, side, is_training), 1)
        return timing._replace(seconds=float(timing.printed))

    work, peer = "The paper's coupling, 32,768 queries", "einsum and softmax"
    yield Row(work, timed("ours", False), peer, timed("peer", False))
    yield Row("The same with its gradients", timed("ours", True), peer, timed("peer", True))
