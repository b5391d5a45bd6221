"""The header of a C library."""

from __future__ import annotations

import re
from collections.abc import Sequence
from string import Template

from anyshape.lowering.export.interface import NO_MEMORY, WRONG_CPU
from anyshape.runtime.abi import Status
from anyshape.runtime.artifact import Artifact, Port, leaves
from anyshape.runtime.model import MAX_THREADS
from anyshape.runtime.platforms import Platform

_UNSAFE = re.compile(r"[^ -~]|\\|(?<=\*)/|(?<=/)\*|(?<=\?)\?")
"""What could end a comment, start one, splice a line or make a trigraph."""

_HEADER = Template("""\
/* A model compiled by anyshape, for $platform and the processor $cpu.$linking
 *
 * Inputs, in order:
$inputs
 * Outputs, in order:
$outputs
 * A name in a shape stands for any size, the same wherever it appears.
 */
#ifndef ANYSHAPE_${name}_H
#define ANYSHAPE_${name}_H

#include <stdint.h>

#if !defined(DLPACK_DLPACK_H_) && !defined(ANYSHAPE_DLTENSOR) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif __has_include("dlpack.h")
#include "dlpack.h"
#endif
#endif

/* Without DLPack's own header, this is the part of it that is needed here. */
#if !defined(DLPACK_DLPACK_H_) && !defined(ANYSHAPE_DLTENSOR)
#define ANYSHAPE_DLTENSOR
typedef enum { kDLCPU = 1 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;
typedef struct { DLDeviceType device_type; int32_t device_id; } DLDevice;
typedef struct { uint8_t code; uint8_t bits; uint16_t lanes; } DLDataType;
typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;
  int64_t *strides;
  uint64_t byte_offset;
} DLTensor;
#endif

#ifndef ANYSHAPE_OK
#define ANYSHAPE_OK $ok
#define ANYSHAPE_BAD_INPUT $bad_input /* which includes sizes that there is no memory for */
#define ANYSHAPE_CANCELLED $cancelled
#define ANYSHAPE_NO_MEMORY $no_memory
#define ANYSHAPE_WRONG_CPU $wrong_cpu
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum { ${name}_input_count = $input_count, ${name}_output_count = $output_count };

/* Scratch memory, worker threads and the last message. It runs one call at a time, so each thread
 * that calls at once opens its own. The weights are part of the library, and shared.
 * A forked child opens its own too. */
typedef struct ${name}_model ${name}_model;

/* A call may use `threads` threads, up to $most_threads, or with 0 all of this process's cores.
 * Returns a status. You close *model, which is NULL after a failure. */
int32_t ${name}_open(int32_t threads, ${name}_model **model);

/* Returns a status. After a failure, the outputs are all zero and the model still works.
 *
 * The inputs stay yours, and are only read. Each is on the CPU, aligned to its element, and dense
 * and row-major; its strides may be NULL.
 *
 * The outputs need not be initialized. The library allocates their data, shape and strides, and you
 * give each output to ${name}_free. They outlive later calls and the model. */
int32_t ${name}_run(${name}_model *model, const DLTensor *inputs, DLTensor *outputs);

/* Why the last run failed, or "". The text is the model's, and lasts until its next run.
 * For NULL, why no model could be opened. */
const char *${name}_error(const ${name}_model *model);

/* Frees what ${name}_run put in an output, and zeroes it. One that is all zero is left alone. */
void ${name}_free(DLTensor *output);

/* Starts the model's random numbers again. Until then, the seed is 0. */
void ${name}_seed(${name}_model *model, uint64_t seed);

/* Makes the run in progress, or else the next, end soon with ANYSHAPE_CANCELLED. For any thread, or
 * a signal handler. */
void ${name}_cancel(${name}_model *model);

/* Joins the model's threads and frees its memory. Once all are closed, dlclose is safe. */
void ${name}_close(${name}_model *model);

#ifdef __cplusplus
}
#endif
#endif
""")


def header(artifact: Artifact, prefix: str) -> str:
    inputs, outputs = leaves(artifact.main.inputs), leaves(artifact.main.outputs)
    platform = Platform.of(artifact.processor.triple)
    return _HEADER.substitute(
        platform=platform,
        linking=" Link with -lm -pthread." if platform.system == "linux" else "",
        name=prefix,
        cpu=_commented(artifact.processor.cpu),
        inputs=_listed(inputs),
        outputs=_listed(outputs),
        input_count=len(inputs),
        output_count=len(outputs),
        most_threads=MAX_THREADS,
        no_memory=NO_MEMORY,
        wrong_cpu=WRONG_CPU,
        **{status.name.lower(): status.value for status in Status},
    )


def _listed(ports: Sequence[Port]) -> str:
    lines = [
        f" *   {position}. {_commented(str(port))}"
        + (", as a vector of int64" if port.kind == "shape" else "")
        for position, port in enumerate(ports)
    ]
    return "\n".join([*(lines or [" *   none"]), " *"])


def _commented(text: str) -> str:
    return _UNSAFE.sub(lambda match: f"\\x{{{ord(match[0]):02x}}}", text)
