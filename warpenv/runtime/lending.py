"""Views of a simulator's data that users may do anything to.

torch can move a storage and free its old memory, as `share_memory_()` and a multiprocessing queue do. So a
field is lent through a storage of its own over the same memory. Moving that one leaves the simulator whole,
but cuts its views off from it, which the next call reports.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from warpenv.errors import WarpenvError
from warpenv.runtime import moves, private

CALLS_PER_SWEEP = 64  # so often, loans that nobody holds are dropped, and cost later calls nothing


class Loans:
    """The fields that users may hold views of, by name."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors
        self.lent: dict[str, Tensor] = {}
        self._watch()
        self._calls = 0

    def view_of(self, name: str) -> Tensor:
        self.check_unmoved()
        if name not in self.lent:
            self._lend(name)
        return self.lent[name].detach()  # a new object, so that reshaping it in place harms nothing

    def check_unmoved(self) -> None:
        """Raise WarpenvError, once, for the fields whose views torch has moved."""
        if not self._has_moved():
            return
        moved = [name for name in self.lent if self.lent[name].data_ptr() != self._tensors[name].data_ptr()]
        for name in moved:
            self._lend(name)
        raise WarpenvError(
            f"torch has moved sim.data[{moved[0]!r}] to other memory, as a queue, a DataLoader worker and "
            "share_memory_() do, so the views taken of it no longer follow the simulator. The simulator is "
            "unharmed. Send a .clone() instead, and take new views"
        )

    def sweep(self) -> list[str]:
        """Now and then, forget the loans whose views are all gone. Returns their names."""
        self._calls += 1
        if self._calls % CALLS_PER_SWEEP:
            return []
        unheld = [name for name, loan in self.lent.items() if private.is_sole_holder(loan)]
        for name in unheld:
            del self.lent[name]
        self._watch()
        return unheld

    def _lend(self, name: str) -> None:
        with torch.inference_mode(False):  # or it could not be written outside that mode
            self.lent[name] = torch.from_dlpack(to_dlpack(self._tensors[name]))
        self._watch()

    def _watch(self) -> None:
        addresses = [self._tensors[name].data_ptr() for name in self.lent]
        self._watched = list(self.lent.values())
        self._has_moved = moves.watch(self._watched, addresses)
