"""The Ray actor. This module imports nothing that would look for numba's cache before the user's home is back."""

import gc
import os
import pickle
import sys
from collections.abc import Sequence
from typing import Any


class Actor:
    _worker: Any = None

    def load(self, job: bytes, code: str, home: str | None = None, path: Sequence[str] = ()) -> None:
        if self._worker:
            return
        if home:
            os.environ["HOME"] = home
        sys.path += [folder for folder in path if folder not in sys.path]
        from slsweep.store.checkpoints import code_digest

        if code != code_digest():  # its shards must never merge with those of other code
            raise RuntimeError("its slsweep is not the driver's; install one version everywhere, and restart Python")
        gc.set_threshold(50_000)  # importing makes many objects and no garbage
        from slsweep.runner.worker import Worker, one_thread

        self._worker = Worker(pickle.loads(job))
        one_thread()

    def run(self, task: Any) -> Any:
        return self._worker.run(task)

    def interrupt(self) -> None:
        self._worker.interrupted.set()
