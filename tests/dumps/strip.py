#!/usr/bin/env python3
"""Writes a gzipped copy of a GPU core dump without the driver's modules.

usage: strip.py INPUT OUTPUT [MAX_REGION_SIZE]

A module is kept if a grid runs it, or if it has line information. A removed section is empty, so that all keep their
indices. MAX_REGION_SIZE truncates each region of global memory, to make seeds for the fuzzer.
"""
import gzip
import pathlib
import struct
import sys
from typing import NamedTuple

GLOBAL_MEMORY, MODULE_IMAGE, RELOCATED_MODULE_IMAGE, GRID_TABLE = 0x80000002, 0x80000006, 0x80000007, 0x8000000C
HEADER_SIZE, TABLE_OFFSET_FIELD, SECTION_COUNT_FIELD, GRID_MODULE_FIELD = 64, 0x28, 0x3C, 32
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    row_size: int


def read_word(dump: bytes, offset: int) -> int:
    return int.from_bytes(dump[offset:offset + 8], "little")


def strip_dump(dump: bytes, max_region_size: int | None = None) -> bytes:
    table_offset = read_word(dump, TABLE_OFFSET_FIELD)
    section_count, = struct.unpack_from("<H", dump, SECTION_COUNT_FIELD)
    sections = [Section(*SECTION_HEADER.unpack_from(dump, table_offset + index * SECTION_HEADER.size))
                for index in range(section_count)]
    running_modules = {read_word(dump, table.offset + row + GRID_MODULE_FIELD)
                       for table in sections if table.type == GRID_TABLE
                       for row in range(0, table.size, table.row_size)}
    output, table = bytearray(dump[:HEADER_SIZE]), bytearray()
    for section in sections:
        contents = dump[section.offset:section.offset + section.size]
        if section.type == RELOCATED_MODULE_IMAGE:
            modules = sections[section.link]
            is_running = read_word(dump, modules.offset + section.info * modules.row_size) in running_modules
            contents = contents if is_running or b".nv_debug_line_sass" in contents else b""
        elif section.type == MODULE_IMAGE:
            contents = b""
        elif section.type == GLOBAL_MEMORY:
            contents = contents[:max_region_size]
        table += SECTION_HEADER.pack(*section._replace(offset=len(output) if section.type else 0, size=len(contents)))
        output += contents
    struct.pack_into("<Q", output, TABLE_OFFSET_FIELD, len(output))
    return bytes(output + table)


if __name__ == "__main__":
    input_path, output_path = map(pathlib.Path, sys.argv[1:3])
    output_path.write_bytes(gzip.compress(strip_dump(input_path.read_bytes(), *map(int, sys.argv[3:])), mtime=0))
