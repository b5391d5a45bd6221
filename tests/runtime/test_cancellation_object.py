"""`anyshape.Cancellation`, where a user gets it wrong or sets it at an awkward moment."""

import threading

import numpy as np
import pytest
from tests.helpers.support import compile_text

import anyshape


def test_an_event_is_refused():
    model = compile_text("relax.func @main(%x: f32[n]) -> f32[n] { relax.return %x : f32[n] }")
    with pytest.raises(anyshape.InputError, match=r"takes an anyshape\.Cancellation, not Event"):
        model.run(None, {"x": np.ones(2, np.float32)}, cancellation=threading.Event())


def test_a_signal_handler_may_set_it_as_a_call_ends():
    cancellation = anyshape.Cancellation()

    class Interrupted:
        """A context that does what a handler would, while the call's flag is cleared."""

        def __setattr__(self, name, value):
            cancellation.set()

    def call():
        with cancellation.watching(Interrupted()):
            pass

    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(10)
    assert not thread.is_alive() and cancellation.is_set()
