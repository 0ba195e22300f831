#!/usr/bin/env python3
"""Prints the sm_90 instructions that compare_forms runs on the GPU: an encoding and its text on each line.

nvdisasm is the oracle of what can be encoded. Starting from the census and from a scan of the opcode field, a search
flips bits and keeps each encoding whose text has a new feature. The result has every form of the census, every
combination of modifiers, every combination of operand kinds, and a sample of the pairs of a modifier and an operand's
decoration. Registers are renumbered so that no two operands overlap.
"""

import argparse
import os
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sass_text import disassemble, get_form

ARITHMETIC = re.findall(r"\w+", """
    BMMA BMSK BREV DADD DFMA DMMA DMUL DSETP ELECT F2F F2FP F2I F2IP FADD FCHK FFMA FLO FMNMX FMUL FRND FSEL FSET
    FSETP FSWZADD HADD2 HFMA2 HMMA HMNMX2 HMUL2 HSET2 HSETP2 I2F I2FP I2I I2IP IABS IADD3 IDP IMAD IMMA IMNMX ISETP
    LEA LOP3 MATCH MOV MOVM MUFU P2R PLOP3 POPC PRMT R2P R2UR REDUX SEL SGXT SHF SHFL UBMSK UBREV UCLEA UF2FP UFLO
    UIADD3 UIMAD UISETP ULEA ULOP3 UMOV UP2UR UPLOP3 UPOPC UPRMT UR2UP USEL USGXT USHF VABSDIFF VABSDIFF4 VHMNMX VIADD
    VIADDMNMX VIMNMX VIMNMX3 VOTE VOTEU""")
MEMORY = ["ATOM", "ATOMG", "ATOMS", "LD", "LDG", "LDS", "LDSM", "REDG", "ST", "STG", "STS", "STSM"]
BETWEEN_LANES = ["ELECT", "MATCH", "R2UR", "REDUX", "SHFL", "VOTE", "VOTEU"]
# These modifiers do not affect a value, so they are not combined with all the others.
ORDERING_OR_CACHING = re.compile(r"\.(STRONG|CONSTANT|MMIO|PRIVATE|CTA|SM|VC|GPU|SYS|E[FLU]|LU|NA|LTC\d+B)\b")

# nvdisasm accepts these and ptxas never emits them: the GPU raised an illegal instruction for many of each kind.
ILLEGAL = re.compile(
    r"""BF16_V2\S*\.(FTZ|FMZ|SAT) | ^F2IP\.U8\S*RELU | ^VI\S*\.U(32|16x2)\.RELU | ^HFMA2.*\.F32
        | ^HADD2\.F32\S*\ \w+,\ (?!-RZ) | ^U?LEA.*[-~]U?R.*[-~] | ^ST\S*\.S(8|16)
        | \.CONSTANT\.\w | ^ATOMS\.CAS\S*\.(64|128).*\.X\d""",
    re.VERBOSE,
)
# Libraries use global accesses without a descriptor, but in the probe's kernel most raise an illegal instruction.
WITHOUT_DESCRIPTOR = re.compile(r"^(LDG?|STG?|REDG)\.E[^[]*\[[^U]*\]")
# Memory instructions with types or orderings that PTX does not have.
NOT_IN_PTX = re.compile(
    r"""^(ATOM|REDG)\S*( \.(INC|DEC)\S*\.(S32|S?64|128) | \.(ADD|MIN|MAX|AND|OR|XOR)\S*\.128 | \.(MIN|MAX)\S*\.F(32|64)
        | \.(AND|OR|XOR|EXCH|CAST?)\S*\.S(32|64) | \.ADD\S*\.S64 | \.F32(x\d)?\.RN | \.(CONSTANT|MMIO|LU) )
        | ^ATOMS\.(ADD|MIN|MAX|AND|OR|XOR)\.64 | ^ATOM\S*\.CAST\S*\.128 | ^ST\S*\.(CONSTANT|LU)
        | ^ATOMS\.ARRIVE""",
    re.VERBOSE,
)

# (first bit, bit count, register number). probe.h relies on these numbers.
REGISTER_FIELDS = ((16, 8, 8), (32, 8, 16), (64, 8, 24), (24, 8, 32))
PREDICATE_FIELDS = ((81, 3, 0), (84, 3, 1), (87, 3, 2), (77, 3, 3), (68, 3, 4))
CONSTANT_OFFSETS = range(0x240, 0x640, 8)  # The kernel parameter that holds operands, in bank 0.
OPCODE_MASK = 1 << 91 | 0xFFF
CONTROL_AND_GUARD_MASK = (1 << 128) - (1 << 105) | 0xF000
NEUTRAL_CONTROL_AND_GUARD = 0x000FCA00 << 96 | 0x7000
# For opcodes that the census lacks: the upper 64 bits with unused predicates, with 32-bit types and with 64-bit types.
DEFAULT_UPPER_WORDS = (0x18, 0x078E0018, 0x00201018, 0x00301818)
IMMEDIATES = (1, 7, 0x1F, 0x20, 0x21, 0x3210, 0xFFFF, 0x3C00BC00, 0x3F800000, 0x3FF00000, 0x7F800000, 0x7FFFFFFF)
# (first bit, bit count) of truth tables, shift counts and lane numbers.
VALUE_FIELDS = {"LOP3": [(72, 8)], "PLOP3": [(16, 8), (64, 3), (72, 5)], "LEA": [(75, 5)], "SHFL": [(40, 18)]}
SAMPLES_PER_OPCODE = 120

Listing = list[tuple[int, str]]


def set_field(encoding: int, first: int, bit_count: int, value: int) -> int:
    return encoding & ~((1 << bit_count) - 1 << first) | value << first


def set_constant_offset(encoding: int, offset: int) -> int:
    return set_field(encoding, 32, 27, offset << 6)


def get_opcode(text: str) -> str:
    return text.split()[0].split(".")[0]


def count_invalid_fields(text: str) -> int:
    return len(re.findall(r"INVALID|\?\?\?", text))


def disassemble_listed(encodings: Iterable[int]) -> Listing:
    """Returns the distinct `encodings` that have one of the listed opcodes, and their text."""
    unique = list(dict.fromkeys(encodings))
    size = max(10_000, len(unique) // (os.cpu_count() or 1) + 1)
    with ThreadPoolExecutor() as pool:
        chunks = pool.map(lambda start: disassemble(90, unique[start : start + size]), range(0, len(unique), size))
        texts = [text for chunk in chunks for text in chunk]
    return [
        (encoding, text)
        for encoding, text in zip(unique, texts, strict=True)
        if text and get_opcode(text) in ARITHMETIC + MEMORY and "cx[" not in text
    ]


def disassemble_valid(encodings: Iterable[int]) -> Listing:
    return [(encoding, text) for encoding, text in disassemble_listed(encodings) if count_invalid_fields(text) == 0]


def repair_encodings(listing: Listing) -> Listing:
    """Returns the best encoding for each value of the opcode field, after flipping bits to make its fields valid."""
    best: dict[int, tuple[int, str]] = {}
    for _ in range(4):
        for entry in sorted(listing, key=lambda entry: count_invalid_fields(entry[1])):
            key = entry[0] & OPCODE_MASK
            if key not in best or count_invalid_fields(entry[1]) < count_invalid_fields(best[key][1]):
                best[key] = entry
        invalid = [entry for entry in best.values() if count_invalid_fields(entry[1]) > 0]
        listing = disassemble_listed(neighbour for entry in invalid for neighbour in list_neighbours(*entry))
    return list(best.values())


def has_canonical_operands(text: str) -> bool:
    registers = re.findall(r"(?<![\w.])(U?[RP])(\d+)\b", text)
    constants = re.findall(r"\bc\[(\w+)\] ?\[([^]]*)\]", text)
    return (
        len(set(registers)) == len(registers)
        and all(kind.endswith("P") or int(number) in (8, 16, 24, 32) for kind, number in registers)
        and all(bank == "0x0" and at[0] == "0" and int(at, 16) in CONSTANT_OFFSETS for bank, at in constants)
    )


def renumber_registers(listing: Listing) -> Listing:
    """Gives each register field its canonical number, where that leaves the form unchanged."""
    for first, bit_count, number in REGISTER_FIELDS + PREDICATE_FIELDS:
        name = re.compile(rf"\bU?{'R' if bit_count == 8 else 'P'}{number}\b")
        changed = dict(disassemble_valid(set_field(encoding, first, bit_count, number) for encoding, _ in listing))
        for index, (encoding, text) in enumerate(listing):
            candidate = set_field(encoding, first, bit_count, number)
            new_text = changed.get(candidate, text)
            if new_text != text and name.search(new_text) and get_form(new_text) == get_form(text):
                listing[index] = (candidate, new_text)
    return listing


def load_census(path: Path) -> Listing:
    encodings = []
    for line in path.read_text().splitlines():
        _, form, _, hexadecimal, *_ = line.split("\t")
        encoding = int(hexadecimal, 16) & ~CONTROL_AND_GUARD_MASK | NEUTRAL_CONTROL_AND_GUARD
        encodings.append(set_constant_offset(encoding, CONSTANT_OFFSETS[0]) if re.search(r"\bc\[", form) else encoding)
    return renumber_registers(disassemble_valid(encodings))


def scan_opcodes(census: Listing) -> Listing:
    """Tries each value of the opcode field. Bits that nvdisasm ignores come from compiled code where possible."""
    upper_words = {encoding & 0x1FF: encoding >> 64 for encoding, _ in reversed(census)}
    encodings = []
    for opcode in range(0x1000):
        operation = opcode & 0x1FF
        for upper in [upper_words[operation]] if operation in upper_words else DEFAULT_UPPER_WORDS:
            for has_uniform_operand in (0, 1):
                encoding = set_field(upper << 64 | 0x10_2008_0000 | opcode, 91, 1, has_uniform_operand)
                encodings.append(encoding | NEUTRAL_CONTROL_AND_GUARD)
    return renumber_registers(
        disassemble_valid(
            set_constant_offset(encoding, CONSTANT_OFFSETS[0]) if re.search(r"\bc\[", text) else encoding
            for encoding, text in repair_encodings(disassemble_listed(encodings))
        )
    )


def split_form(text: str) -> tuple[str, list[str], list[str]]:
    mnemonic, _, operands = get_form(text).partition(" ")
    opcode, *modifiers = mnemonic.split(".")
    return opcode, modifiers, [f"{index} {operand}" for index, operand in enumerate(operands.split(", "))]


def list_single_features(text: str) -> set[tuple[str, ...]]:
    opcode, modifiers, operands = split_form(text)
    kinds = [re.sub(r"[-~!|]|\.\w+|(?<=R)Z|(?<=P)T", "", operand) for operand in operands]
    mnemonic = ORDERING_OR_CACHING.sub("", text.split()[0])
    return {(mnemonic,), (opcode, *kinds), *((opcode, part) for part in modifiers + operands)}


def list_feature_pairs(text: str) -> set[tuple[str, ...]]:
    opcode, modifiers, operands = split_form(text)
    return {(opcode, modifier, operand) for modifier in ["", *modifiers] for operand in operands}


def list_neighbours(encoding: int, text: str) -> list[int]:
    """Returns the encodings that differ in one bit, in two adjacent bits, or in one register field."""
    bits = [*range(64, 91)]
    if get_opcode(text) in ARITHMETIC:
        bits += range(58, 64)
    neighbours = [encoding ^ 1 << bit for bit in bits] + [encoding ^ 3 << bit for bit in range(72, 87)]
    for first, bit_count, number in REGISTER_FIELDS + PREDICATE_FIELDS:
        zero_register = 7 if bit_count == 3 else 63 if f"UR{number}" in text else 255
        is_named = re.search(rf"\bU?{'R' if bit_count == 8 else 'P'}{number}\b", text)
        neighbours.append(set_field(encoding, first, bit_count, zero_register if is_named else number))
    return neighbours


class Search:
    def __init__(self) -> None:
        self.kept: dict[int, str] = {}
        self.features: set[tuple[str, ...]] = set()

    def keep_new(self, listing: Listing, list_features: Callable[[str], set[tuple[str, ...]]]) -> Listing:
        """Keeps and returns the entries of `listing` that have a feature that no earlier entry had."""
        added = []
        for encoding, text in listing:
            if has_canonical_operands(text) and not (features := list_features(text)) <= self.features:
                self.features |= features
                added.append((encoding, text))
        self.kept.update(added)
        return added


def randomize_values(encoding: int, text: str, generator: random.Random) -> int:
    """Changes the 32-bit immediate or the constant's offset, and the opcode's VALUE_FIELDS."""
    opcode = get_opcode(text)
    if re.search(r"\bc\[", text):
        encoding = set_field(encoding, 38, 16, generator.choice(CONSTANT_OFFSETS))
    elif opcode in ARITHMETIC and encoding >> 9 & 7 in (2, 4) and re.search(r" [IF](,|$)", get_form(text)):
        boundary = generator.choice(IMMEDIATES) ^ generator.choice((0, 0, 1 << 31, 0xFFFFFFFF))
        encoding = set_field(encoding, 32, 32, generator.choice((boundary, generator.getrandbits(32))))
    for first, bit_count in VALUE_FIELDS.get(opcode.removeprefix("U"), ()):
        encoding = set_field(encoding, first, bit_count, generator.getrandbits(bit_count))
    return encoding


def cross_encodings(kept: dict[int, str], generator: random.Random) -> list[int]:
    """Returns random combinations of the differences between kept encodings that have the same opcode field."""
    by_opcode = defaultdict(list)
    for encoding in kept:
        by_opcode[encoding & OPCODE_MASK].append(encoding)
    by_operation = defaultdict(list)
    for encodings in by_opcode.values():
        by_operation[encodings[0] & 0x1FF] += [(encodings[0] ^ other) for other in encodings]
    combinations = []
    for base, *_ in by_opcode.values():
        for _ in range(SAMPLES_PER_OPCODE):
            encoding = base
            for difference in generator.choices(by_operation[base & 0x1FF], k=4):
                encoding ^= difference >> 58 << 58
            combinations.append(randomize_values(encoding, kept[base], generator))
    return combinations


def reset_unused_fields(listing: Listing) -> Listing:
    """Gives the bits that nvdisasm ignores the values that they have in compiled code."""
    changes = [(bit, 1, 0) for bit in range(16, 91)] + [(24, 8, 255), (64, 8, 255)]
    texts = dict(disassemble_valid(set_field(encoding, *change) for encoding, _ in listing for change in changes))
    encodings = []
    for encoding, text in listing:
        result = encoding
        for change in changes:
            if texts.get(set_field(encoding, *change)) == text and (change[2] == 0 or get_opcode(text) == "F2FP"):
                result = set_field(result, *change)
        encodings.append(result)
    return disassemble_valid(encodings)


def reset_checked_field(encoding: int, text: str) -> int:
    """Sets the third source of LEA.SX32 to the zero register: nvdisasm ignores it, but the GPU checks it."""
    return set_field(encoding, 64, 8, 63 if text.startswith("U") else 255) if ".SX32" in text else encoding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("census", type=Path, help="sm_90.tsv of collect_forms.py")
    census = load_census(parser.parse_args().census)
    generator = random.Random(0)
    search = Search()

    frontier = search.keep_new(census, list_single_features)
    seeds = scan_opcodes(census)
    frontier += search.keep_new(seeds, list_single_features)
    search.keep_new(seeds, lambda text: {(get_form(text),)})
    while frontier:
        neighbours = disassemble_valid(neighbour for entry in frontier for neighbour in list_neighbours(*entry))
        frontier = search.keep_new(neighbours, list_single_features)
    search.features.update(*map(list_feature_pairs, search.kept.values()))
    search.keep_new(disassemble_valid(cross_encodings(search.kept, generator)), list_feature_pairs)

    search.features = {(get_form(text),) for text in search.kept.values()}
    search.keep_new(census, lambda text: {(get_form(text),)})
    # The GPU checks the unused fields of these two.
    checked = [entry for entry in search.kept.items() if get_opcode(entry[1]) in ("F2FP", "PLOP3")]
    for encoding, _ in checked:
        del search.kept[encoding]
    search.kept.update(reset_unused_fields(checked))
    # The result of these depends on which lanes take part, so they also run under the guard P5.
    for encoding, text in list(search.kept.items()):
        if get_opcode(text) in BETWEEN_LANES and "P5" not in text:
            search.kept[set_field(encoding, 12, 4, 5)] = f"@P5 {text}"
    for encoding, text in sorted(search.kept.items(), key=lambda item: item[1]):
        if not any(pattern.search(text) for pattern in (ILLEGAL, WITHOUT_DESCRIPTOR, NOT_IN_PTX)):
            print(f"{reset_checked_field(encoding, text):032x}\t{text}")


if __name__ == "__main__":
    main()
