"""The report of `slsweep run`, from a second process, which loads its libraries while the sweep starts."""

import gc
import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from slsweep.conclusion import Conclusion, conclude


@contextmanager
def reporter(wanted: bool) -> Iterator[Callable[[str], Conclusion]]:
    """Gives `conclude`, which falls back on this process."""
    if not (wanted and _is_worth_a_process()):
        yield conclude if wanted else lambda store: Conclusion()
        return
    with subprocess.Popen(
        [sys.executable, "-P", "-c", f"import {__name__} as module; module._serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        process_group=0,  # out of the reach of Ctrl-C
    ) as child:

        def ask(store: str) -> Conclusion:
            answer, _ = child.communicate(json.dumps(store).encode())
            return conclude(store) if child.returncode else Conclusion(*json.loads(answer.splitlines()[-1]))

        try:
            yield ask
        finally:
            child.kill()


def _is_worth_a_process() -> bool:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores != 1 and "xarray" not in sys.modules


def _serve() -> None:
    """Its input closes if the driver dies."""
    logging.basicConfig(format="slsweep: %(message)s")
    gc.disable()
    import matplotlib.backends.backend_agg  # noqa: F401

    import slsweep.report.figures
    import slsweep.store.reading  # noqa: F401

    gc.freeze()
    gc.enable()
    if request := sys.stdin.read():
        print(json.dumps(conclude(json.loads(request))), flush=True)
    os._exit(0)
