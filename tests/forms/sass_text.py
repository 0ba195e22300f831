"""Disassembles single encodings as cudarr does, and reduces an instruction's text to its form."""

import mmap
import re
import struct
import subprocess
import tempfile
from collections.abc import Iterator

INSTRUCTION_BYTES = 16
NOP = 0x000FC000000000000000000000007918
BASE_ADDRESS = 0x1000000  # Keeps the targets of backward branches positive.

LISTING_LINE = re.compile(r"^\s*/\*([0-9a-f]+)\*/[ \t]*(.*?)[ \t;]*$", re.MULTILINE)
NUMBERED_REGISTER = re.compile(r"(?<![\w.])(U?[RP]|S?B)\d+\b")
INTEGER = re.compile(r"(?<!c\[)-?0x[0-9a-f]+")
FLOAT = re.compile(r"(?<= )[-+]?(?:\d[\d.]*(?:e[-+]\d+)?|INF|[QS]NAN) ?(?=,|$)")


def list_code_sections(image: bytes | mmap.mmap) -> Iterator[tuple[int, int]]:
    """Yields the file offset and the size of each executable section of the ELF file `image`."""
    (table,) = struct.unpack_from("<Q", image, 0x28)
    entry_size, count = struct.unpack_from("<HH", image, 0x3A)
    count = count or struct.unpack_from("<Q", image, table + 0x20)[0]  # Extended section numbering.
    for index in range(count):
        _, section_type, flags, _, offset, size = struct.unpack_from("<IIQQQQ", image, table + index * entry_size)
        if section_type == 1 and flags & 4:  # SHT_PROGBITS and SHF_EXECINSTR.
            yield offset, size


def get_index(address: str) -> int:
    """Returns the index of the instruction at a hexadecimal `address`. Error messages omit BASE_ADDRESS."""
    return int(address, 16) % BASE_ADDRESS // INSTRUCTION_BYTES


def disassemble(target: int, encodings: list[int]) -> list[str | None]:
    """Returns the text of each encoding, or None if nvdisasm rejects it."""
    architecture = f"SM{target}{'a' if target >= 90 else ''}"
    command = ["nvdisasm", "--binary", architecture, f"--base-address={BASE_ADDRESS}", "--print-raw", "--no-dataflow"]
    rejected: set[int] = set()
    while encodings:
        accepted = (NOP if index in rejected else encoding for index, encoding in enumerate(encodings))
        with tempfile.NamedTemporaryFile() as file:
            file.write(b"".join(encoding.to_bytes(INSTRUCTION_BYTES, "little") for encoding in accepted))
            file.flush()
            result = subprocess.run([*command, file.name], capture_output=True, check=False)
        if result.returncode == 0:
            # Some invalid encodings are omitted from the listing without an error.
            texts = {get_index(address): text for address, text in LISTING_LINE.findall(result.stdout.decode())}
            return [None if index in rejected else texts.get(index) for index in range(len(encodings))]
        addresses = re.findall(r"at address (0x[0-9a-f]+)", result.stderr.decode())
        indices = set(map(get_index, addresses))
        if indices <= rejected:
            raise RuntimeError(f"nvdisasm failed for {architecture}: {result.stderr.decode()[:500]}")
        rejected |= indices
    return []


def get_form(text: str) -> str:
    """Returns "IADD3 R, P, -R, I, RZ" for "@P1 IADD3 R4, P0, -R2.reuse, 0x10, RZ"."""
    text = re.sub(r"^@!?P\d ", "", text).replace(".reuse", "")
    return FLOAT.sub("F", INTEGER.sub("I", NUMBERED_REGISTER.sub(r"\1", text)))
