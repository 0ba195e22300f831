#!/usr/bin/env python3
"""Counts the instruction forms in the machine code of CUDA libraries, and writes one sm_NN.tsv for each target.

A form is an instruction's text without register numbers and immediate values. The columns are the count, the form, an
example's text, its encoding (a 128-bit hexadecimal number) and the libraries that contain the form. Each library
contributes an evenly spaced sample of its instructions for each target, so that the largest does not hide the others.
"""

import argparse
import mmap
import os
import re
import struct
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

from sass_text import INSTRUCTION_BYTES, disassemble, get_form, list_code_sections

TARGETS = (75, 80, 86, 89, 90, 100, 103, 120, 121)
NOP_OPCODE = 0x918
F2FP_OPCODE = 0x3E
CHUNK_INSTRUCTIONS = 50_000


@dataclass
class FormCount:
    text: str
    encoding: int
    count: int = 0
    libraries: set[str] = field(default_factory=set)


def list_code_ranges(cubin: Path) -> Iterator[range]:
    """Yields the file offsets of each function's instructions, without the NOPs that pad its end."""
    with cubin.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        for start, size in list_code_sections(image):
            end = start + size
            while end > start and struct.unpack_from("<H", image, end - INSTRUCTION_BYTES)[0] & 0xFFF == NOP_OPCODE:
                end -= INSTRUCTION_BYTES
            yield range(start, end, INSTRUCTION_BYTES)


def sample_instructions(cubins: list[Path], sample_size: int) -> list[int]:
    """Returns the encodings of at most `sample_size` evenly spaced instructions of `cubins`."""
    ranges = {cubin: list(list_code_ranges(cubin)) for cubin in cubins}
    total = sum(len(offsets) for functions in ranges.values() for offsets in functions)
    stride = (total // sample_size + 1) | 1  # Odd, because unrolled loops have even periods.
    encodings = []
    phase = 0
    for cubin, functions in ranges.items():
        image = cubin.read_bytes()
        for offsets in functions:
            encodings += [int.from_bytes(image[at : at + INSTRUCTION_BYTES], "little") for at in offsets[phase::stride]]
            phase = (phase - len(offsets)) % stride
    return encodings


def sample_library(library: Path, sample_size: int) -> dict[int, list[int]]:
    """Returns a sample of `library`'s encodings for each target. The variants sm_NNa and sm_NNf count as sm_NN."""
    with tempfile.TemporaryDirectory() as directory:
        command = ["cuobjdump", "--extract-elf", "all", library.resolve()]
        subprocess.run(command, cwd=directory, capture_output=True, check=False)  # Fails if there is no device code.
        cubins = defaultdict(list)
        for cubin in sorted(Path(directory).iterdir()):
            if (match := re.search(r"\.sm_(\d+)[af]?\.cubin$", cubin.name)) and int(match[1]) in TARGETS:
                cubins[int(match[1])].append(cubin)
        return {target: sample_instructions(paths, sample_size) for target, paths in cubins.items()}


def count_forms(target: int, encodings: list[int]) -> dict[str, FormCount]:
    forms: dict[str, FormCount] = {}
    texts = disassemble(target, encodings)
    if target == 75:  # As in sass/decode/disassembler.cpp.
        indices = [index for index, encoding in enumerate(encodings) if encoding & 0x1FF == F2FP_OPCODE]
        for index, text in zip(indices, disassemble(80, [encodings[index] for index in indices]), strict=True):
            texts[index] = text
    for encoding, text in zip(encodings, texts, strict=True):
        example = text or "INVALID"
        forms.setdefault(get_form(example), FormCount(example, encoding)).count += 1
    return forms


def write_forms(path: Path, forms: dict[str, FormCount]) -> None:
    with path.open("w") as file:
        for form, entry in sorted(forms.items(), key=lambda item: (-item[1].count, item[0])):
            libraries = ",".join(sorted(entry.libraries))
            print(entry.count, form, entry.text, f"{entry.encoding:032x}", libraries, sep="\t", file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample-size", type=int, default=100_000, help="instructions for each library and target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("libraries", type=Path, nargs="+")
    arguments = parser.parse_args()

    totals: dict[int, dict[str, FormCount]] = defaultdict(dict)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        largest_first = sorted(arguments.libraries, key=lambda path: -path.stat().st_size)
        samples = {pool.submit(sample_library, path, arguments.sample_size): path for path in largest_first}
        chunks = []
        for sample in as_completed(samples):
            library = samples[sample].name.removeprefix("lib").split(".")[0]
            print(library, {target: len(encodings) for target, encodings in sample.result().items()}, file=sys.stderr)
            for target, encodings in sample.result().items():
                for start in range(0, len(encodings), CHUNK_INSTRUCTIONS):
                    chunk = pool.submit(count_forms, target, encodings[start : start + CHUNK_INSTRUCTIONS])
                    chunks.append((library, target, chunk))
        for library, target, chunk in sorted(chunks, key=lambda item: item[0]):
            for form, entry in chunk.result().items():
                total = totals[target].setdefault(form, FormCount(entry.text, entry.encoding))
                total.count += entry.count
                total.libraries.add(library)

    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for target, forms in totals.items():
        write_forms(arguments.output_directory / f"sm_{target}.tsv", forms)


if __name__ == "__main__":
    main()
