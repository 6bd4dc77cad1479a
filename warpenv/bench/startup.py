"""The wait from an edit of the rules to the first step, in a new process whose cache lacks their kernel."""

import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any


def measure(env: str, settings: dict[str, Any], device: str) -> dict[str, float]:
    """Seconds for each part of the wait. Raises ValueError with the child's message if it fails."""
    with tempfile.TemporaryDirectory(prefix="warpenv-") as cache:

        def run(*arguments: str) -> str:
            variables = os.environ | {"WARPENV_CACHE_DIR": cache}
            done = subprocess.run([sys.executable, *arguments], env=variables, capture_output=True, text=True)
            if done.returncode:
                raise ValueError(done.stderr.strip())
            return done.stdout

        # What every simulator shares is in the cache by the time that a user makes an edit.
        run("-c", "from warpenv.runtime import moves; moves.compiled_loop()")
        printed = run("-m", __name__, json.dumps([env, settings, device, time.time()], default=str))
    return json.loads(printed.splitlines()[-1])


def _time_this_process(env: str, settings: dict[str, Any], device: str, started: float) -> dict[str, float]:
    from warpenv.registry import resolve
    from warpenv.rules.specs import compiled_spec
    from warpenv.sim.simulator import Simulator

    environment = resolve(env, **settings)
    imported = time.time()
    compiled_spec(environment)
    translated = time.time()
    sim = Simulator(environment, 1, device)  # which translates again, and that is counted too
    sim.reset(seed=0)
    sim.step(sim.sample_actions())
    sim.check_errors()
    stepped = time.time()
    return {
        "importing_s": imported - started,
        "translating_s": translated - imported,
        "compiling_s": stepped - translated,
        "first_step_s": stepped - started,
    }


if __name__ == "__main__":
    print(json.dumps(_time_this_process(*json.loads(sys.argv[1]))))
