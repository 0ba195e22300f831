#!/usr/bin/env python3
"""Derives MUFU's tables from a GPU, and compares the model with that GPU on all 2^32 operands of each function.

Rewrites sass/semantics/special_function_tables.h and the checksums that the CPU tests use.
Needs a GPU of sm_90 or later, nvcc, NumPy and CuPy.
"""
import itertools
import pathlib
import struct
import subprocess
import sys
import tempfile

import numpy as np

ROOT = pathlib.Path(__file__).resolve().parents[2]
TABLES_PATH = ROOT / "sass/semantics/special_function_tables.h"
CHECKSUMS_PATH = ROOT / "tests/sass/semantics/special_function_checksums.txt"

# In the order of run_hardware() in special_functions.cu.
FUNCTIONS = ["RCP", "RSQ", "SQRT", "EX2", "LG2", "SIN", "COS", "TANH", "RCP64H", "RSQ64H",
             "EX2.F16", "EX2.BF16", "TANH.F16", "TANH.BF16"]
ONE = 0x3F800000
BINADE = 1 << 23
# For each binade from 2^-8 to 4, the base-2 logarithm of its number of segments.
TANH_SEGMENT_BITS = [0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3]


class Device:
    """The kernels of special_functions.cu, compiled with the current tables."""

    def __init__(self):
        import cupy
        self.cupy = cupy
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            subprocess.run(["nvcc", "-std=c++20", "--expt-relaxed-constexpr", "-arch=native", "-cubin", f"-I{ROOT}",
                            ROOT / "tests/gpu/special_functions.cu", "-o", cubin.name], check=True)
            code = pathlib.Path(cubin.name).read_bytes()
        # PTX's sine and cosine multiply by 1 / (2 pi) first. With a factor of 1, every operand reaches MUFU.
        self.module = cupy.cuda.Module()
        self.module.load(code.replace(struct.pack("<f", 0.5 / np.pi), struct.pack("<f", 1)))

    def launch(self, kernel, thread_count, *arguments):
        results = self.cupy.zeros(thread_count, np.uint32)
        self.module.get_function(kernel)((thread_count // 256,), (256,), (results, *map(np.uint32, arguments)))
        return results.get()

    def sample(self, function, first, count, stride=1):
        return self.launch("sample_hardware", count, FUNCTIONS.index(function), first, stride)


def fit_segment(offsets, squares, lower, upper):
    """Returns (least constant, greatest constant, linear, quadratic) that put each sum in [lower, upper)."""
    weights = 1 / (upper - lower)
    terms = np.stack([np.ones_like(offsets), offsets, squares], axis=1) * weights[:, None]
    estimate = np.linalg.lstsq(terms, (lower + upper) / 2 * weights, rcond=None)[0]
    for linear_step, quadratic_step in itertools.product([0, -1, 1, -2, 2, -3, 3], repeat=2):
        linear, quadratic = round(estimate[1]) + linear_step, round(estimate[2]) + quadratic_step
        rest = linear * offsets + quadratic * squares
        least, greatest = int((lower - rest).max()), int((upper - rest).min()) - 1
        if least <= greatest:
            return least, greatest, linear, quadratic
    sys.exit(f"no integer coefficients near {estimate} reproduce a segment")


def fit_segments(squares, positions, results, scale, resolution=1):
    """`results` are floats truncated from a sum / 2^`scale`, of which multiples of `resolution` reach the result."""
    def convert_to_sum(bits):
        return (bits.view(np.float32).astype(np.float64) * 2.0**scale).astype(np.int64)

    lower = convert_to_sum(results)
    upper = np.maximum(convert_to_sum(results + np.uint32(1)), lower + resolution)
    segments = np.split(np.arange(len(positions)), np.flatnonzero(np.diff(positions >> 17)) + 1)
    offsets = positions & 0x1FFFF
    return [fit_segment(offsets[each], squares[offsets[each]], lower[each], upper[each]) for each in segments]


def format_table(name, segments):
    """Finds the low 11 bits that all constant terms share, and returns the table's initializer."""
    for bias in range(2048):
        constants = [(greatest - bias) >> 11 for _, greatest, _, _ in segments]
        if all((constant << 11) + bias >= segment[0] for constant, segment in zip(constants, segments)):
            break
    else:
        sys.exit(f"the constant terms of {name} have no common bias")
    entries = [f"{constant}, {segment[2]}, {segment[3]}," for constant, segment in zip(constants, segments)]
    rows = "".join(f"        {' '.join(entries[index:index + 4])}\n" for index in range(0, len(entries), 4))
    return f"    .{name} = {{{bias}, {{\n{rows}    }}}},\n"


def derive_tables(sweep, squares):
    """`sweep(function, first, count)` returns operands less `first`, in ascending order, and their results."""
    def fit(function, first, count, scale, shift=0, resolution=1):
        indices, results = sweep(function, first, count)
        # RSQ and LG2 do not take the result for 1 from their tables.
        start = 1 if function in ("RSQ", "LG2") else 0
        return fit_segments(squares, indices[start:] << shift, results[start:], scale, resolution)

    text = format_table("reciprocal", fit("RCP", ONE, BINADE, 40, shift=1))
    text += format_table("reciprocal_square_root", fit("RSQ", ONE, 2 * BINADE, 40))
    text += format_table("square_root", fit("SQRT", ONE, 2 * BINADE, 40))
    text += format_table("exp2", fit("EX2", ONE, BINADE, 37))  # The results for [1, 2) are twice those for [0, 1).
    text += format_table("log2", fit("LG2", ONE, BINADE, 38, resolution=4))
    # The binade [1/4, 1/2) is the second quadrant, which reads the table backwards.
    indices, results = sweep("SIN", ONE - 2 * BINADE, BINADE)
    text += format_table("sine", fit_segments(squares, BINADE - 1 - indices, results, 37)[::-1])

    segments, binades = [], ""
    for index, segment_bits in enumerate(TANH_SEGMENT_BITS):
        scale = 39 + max(7 - index, 0)
        binades += f"        {{{len(segments)}, {segment_bits}, {scale}}},\n"
        indices, results = sweep("TANH", ONE + (index - 8) * BINADE, BINADE)
        positions, unique = np.unique(indices >> (6 - segment_bits), return_index=True)
        segments += fit_segments(squares, positions, results[unique], scale)
    text += format_table("tanh", segments) + f"    .tanh_binades = {{\n{binades}    }},\n"
    return ("// Generated by tests/gpu/special_functions.py from the results of a GPU. Do not edit.\n#pragma once\n\n"
            '#include "sass/semantics/special_functions.h"\n\nnamespace cudarr::sass {\n\n// clang-format off\n'
            f"inline constexpr SpecialFunctionTables kSpecialFunctionTables = {{\n{text}}};\n// clang-format on\n\n"
            "}  // namespace cudarr::sass\n")


def compute_checksum(device, function):
    """The operands are i * 65537 for each 16-bit i, so their low halves are exhaustive."""
    results = device.sample(function, 0, 1 << 16, 65537).astype(np.uint64)
    return int((results * (2 * np.arange(1 << 16, dtype=np.uint64) + 1)).sum())


def main():
    device = Device()
    squares = device.launch("tabulate_squares", 1 << 17).astype(np.int64)
    TABLES_PATH.write_text(derive_tables(
        lambda function, first, count: (np.arange(count), device.sample(function, first, count)), squares))
    CHECKSUMS_PATH.write_text("".join(f"{name} {compute_checksum(device, name)}\n" for name in FUNCTIONS))

    device = Device()
    status = 0
    for index, function in enumerate(FUNCTIONS[:10]):
        count, operand = device.launch("count_mismatches", 1 << 24, index)[:2]
        print(f"MUFU.{function}: {count} of 2^32 operands differ" + (f", such as {operand:#x}" if count else ""))
        status |= count != 0
    return int(status)


if __name__ == "__main__":
    sys.exit(main())
