"""Calls saved models on the machine under test: guest.py JOBS RESULTS.

JOBS is a pickled list of `(path, options of load, feeds of each call)`. RESULTS gets, for each, the
outputs of its calls or the text of its error.
"""

import pickle
import sys
from pathlib import Path

import anyshape


def outcome(path, options, calls):
    try:
        model = anyshape.load(path, **options)
        states = {port.name: anyshape.State() for port in model.states}
        return [model.run(None, feeds | states) for feeds in calls]
    except anyshape.Error as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    jobs, results = map(Path, sys.argv[1:])
    outcomes = []
    for job in pickle.loads(jobs.read_bytes()):
        # After a crash, the last line names the model.
        print(job[0], flush=True)
        outcomes.append(outcome(*job))
    results.write_bytes(pickle.dumps(outcomes))
