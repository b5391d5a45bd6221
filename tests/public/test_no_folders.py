"""What a compile gives names the source file in its errors, and never the folder that it was in."""

import pickle
import runpy
import shutil

import numpy as np
import pytest
from tests.helpers.support import expand_types

import anyshape
from anyshape.lowering.export.library import export_library
from anyshape.runtime.model import artifact_of

# Each has a size that is checked, a size that may overflow, and a kernel that may fail.
SOURCES = {
    "program.mlir": """
relax.func @main(%a: i64[n], %b: i64[m]) -> i64[?] {
  %q = relax.div %a, %b : (i64[n], i64[m]) -> i64[?]
  relax.return %q : i64[?]
}""",
    "program.py": """
import anyshape
main = anyshape.function("i64[n]", "i64[m]")(lambda a, b: anyshape.ops.take(a + b, b, axis=0))
""",
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_model_does_not_tell_where_it_was_compiled(name, tmp_path):
    (folder := tmp_path / "confidential").mkdir()
    source = path = folder / name
    if path.suffix == ".py":
        path.write_text(SOURCES[name])
        source = runpy.run_path(str(path))["main"]
    else:
        path.write_text(expand_types(SOURCES[name]))
    model = anyshape.compile(source)
    with pytest.raises(anyshape.InputError, match=rf"(^| ){name}:3:"):
        model(np.ones(2, np.int64), np.ones(3, np.int64))

    model.save(folder / "model.anyshape")
    if shutil.which("cc"):
        export_library(artifact_of(model), folder / "libmodel.so", "model")
    made = [file.read_bytes() for file in folder.glob("*model*")]
    made.append(pickle.dumps(model))
    made += [str(anyshape.lower(source, stop_at=level)).encode() for level in ("relax", "kernel")]
    assert [b"confidential" in content for content in made] == [False] * len(made)
    assert name.encode() in made[-1]
