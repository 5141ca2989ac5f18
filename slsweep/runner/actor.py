"""The Ray actor. It imports the kernels only once HOME is the user's again, since their cache is found from there."""

import gc
import os
import pickle
from typing import Any


class Actor:
    """A `Worker` in a process of its own. Tasks and outcomes travel pickled, so the gateway passes them on unread."""

    _worker: Any = None
    _job: bytes | None = None

    def load(self, job: bytes, code: str, home: str | None) -> None:
        """Get ready for the job's tasks. Another call with the same job only shows that the actor is alive."""
        if job == self._job:
            return
        if home:
            os.environ["HOME"] = os.environ["USERPROFILE"] = home
        from slsweep.store.checkpoints import code_digest

        if code != code_digest():  # its shards must never merge with those of other code
            raise RuntimeError("its slsweep is not the driver's; install one version everywhere, and restart Python")
        gc.set_threshold(50_000)  # importing makes many objects and no garbage
        from slsweep.runner.worker import Worker
        from slsweep.threads import one_thread

        self._worker = Worker(pickle.loads(job))
        self._job = job
        one_thread()

    def run(self, task: bytes) -> bytes:
        return pickle.dumps(self._worker.run(pickle.loads(task)), pickle.HIGHEST_PROTOCOL)

    def interrupt(self) -> None:
        self._worker.interrupted.set()
