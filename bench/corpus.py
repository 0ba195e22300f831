#!/usr/bin/env python3
"""Runs cudarr and each tool of compute-sanitizer on the corpus's bugs, and prints a Markdown table of what they find.

usage: bench/corpus.py CUDARR OUTPUT_DIRECTORY [JOBS]
The directory gets the programs, the traces and what each tool printed.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CORPUS = Path(__file__).resolve().parent.parent / "tests/corpus"
SANITIZERS = ["memcheck", "initcheck", "racecheck", "synccheck"]
ERROR_EXIT_CODE = 9  # The sanitizer's exit status after an error.
TIMEOUT_SECONDS = {"fault": 60, "assert": 60, "silent": 60, "hang": 15}

Case = dict[str, Any]


@dataclass
class ProcessResult:
    status: int | None  # None if it timed out.
    text: str
    seconds: float


def run(command: list[str], log: Path, timeout: float) -> ProcessResult:
    start_time = time.monotonic()
    with log.open("w") as out:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, start_new_session=True)
    try:
        status: int | None = child.wait(timeout)
    except subprocess.TimeoutExpired:
        status = None
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    return ProcessResult(status, log.read_text(errors="replace"), time.monotonic() - start_time)


def find_enclosing_function(source: list[str], line: int) -> range:
    """The lines of the outermost definition that holds this one."""
    outermost = [number for number, text in enumerate(source, 1) if text[:1].isalpha() or text[:1] in ("_", "@")]
    first = max(number for number in outermost if number <= line)
    return range(first, min((number for number in outermost if number > line), default=len(source) + 1))


def format_cell(case: Case, outcome: ProcessResult, found: bool) -> str:
    """Judges a tool by the lines of the program that it names."""
    if outcome.status is None:
        return "hangs"
    if not found:
        return f"no, {outcome.seconds:.1f}"
    source = (CORPUS / case["file"]).read_text().splitlines()
    lines = {int(line) for line in re.findall(re.escape(case["file"]) + r":(\d+)", outcome.text)}
    # Generated code has lines of its own.
    opening = next((number for number, text in enumerate(source, 1) if "TEMPLATE = " in text), 0)
    lines |= {opening - 1 + int(line) for line in re.findall(r"cupy-\w+\.cu:(\d+)", outcome.text)}
    marks = ["found"]
    marks += ["line"] * (case["symptom_line"] in lines)
    marks += ["cause"] * any(line in find_enclosing_function(source, case["cause_line"]) for line in lines)
    return f"{', '.join(marks)}, {outcome.seconds:.1f}"


def build_command(case: Case, directory: Path) -> list[str]:
    source = CORPUS / case["file"]
    if source.suffix == ".py":
        return [sys.executable, str(source)]
    program = str(directory / source.stem)
    subprocess.run(["nvcc", "-arch=sm_90", "-O3", "-lineinfo", "-g", str(source), "-o", program], check=True)
    return [program]


def evaluate_tool(tool: str, case: Case, command: list[str], cudarr: str, directory: Path) -> str:
    name = Path(case["file"]).stem
    log, timeout = directory / f"{name}.{tool}.txt", TIMEOUT_SECONDS[case["native"]]
    if tool != "cudarr":
        options = ["--tool", tool, "--print-limit", "1", "--error-exitcode", str(ERROR_EXIT_CODE)]
        outcome = run(["compute-sanitizer", *options, *command], log, timeout)
        return format_cell(case, outcome, bool(re.search(r"^=+ +(at|.*Race reported)", outcome.text, re.MULTILINE)))
    options = {"silent": ["--check", "all"], "hang": ["--hang-after", "1"]}.get(case["native"], [])
    trace = str(directory / f"{name}.cdr")
    outcome = run([cudarr, "record", "-o", trace, "--follow", *options, *command], log, 2 * timeout)
    report = subprocess.run([cudarr, "report", "--json", trace], capture_output=True, check=False)
    return format_cell(case, outcome, report.returncode == 0 and bool(json.loads(report.stdout)["faults"]))


def main() -> None:
    cudarr, directory = sys.argv[1], Path(sys.argv[2]).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    tools = os.environ.get("TOOLS", " ".join(["cudarr", *SANITIZERS])).split()
    cases = [case for case in json.loads((CORPUS / "cases.json").read_text()) if case["native"] != "ok"]
    with ThreadPoolExecutor() as pool:
        commands = list(pool.map(lambda case: build_command(case, directory), cases))
    with ThreadPoolExecutor(int(sys.argv[3]) if len(sys.argv) > 3 else 1) as pool:
        # From the end, where the slow ones are.
        cells = {
            (case["file"], tool): pool.submit(evaluate_tool, tool, case, command, cudarr, directory)
            for case, command in reversed(list(zip(cases, commands, strict=True)))
            for tool in tools
        }
    print("| Program |", " | ".join(tools), "|\n" + "|---" * (len(tools) + 1) + "|")
    for case in cases:
        print(f"| `{case['file']}` |", " | ".join(cells[case["file"], tool].result() for tool in tools), "|")


if __name__ == "__main__":
    main()
