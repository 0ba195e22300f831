#!/usr/bin/env python3
"""Fails if a product source file includes a header from a directory that comes after its own in DIRECTORY_ORDER.

The linker checks the layers; this checks the directories inside them, and headers that need no linking.
"""
import pathlib
import re
import sys

# From the bottom up. A directory may include itself and those before it.
DIRECTORY_ORDER = [
    "common",
    "sass", "sass/decode", "sass/target", "sass/semantics", "sass/analysis",
    "emulator",
    "cubin",
    "schema", "schema/container", "schema/codec", "schema/messages", "schema/io",
    "replayer/order", "replayer", "replayer/memory", "replayer/expression", "replayer/session",
    "analysis", "analysis/host", "analysis/slice", "analysis/checks", "analysis/fault",
    "postmortem", "postmortem/core_dump", "postmortem/reexecution", "postmortem/reexecution", "postmortem/conversion",
    "query",
    "report/host", "report/slice", "report/pack", "report", "report/page",
    "recorder/protocol", "recorder/agent", "recorder/self_test", "recorder/symbolize", "recorder/job", "recorder/host_log",
    "recorder/launch_list", "recorder/debugger", "recorder/state", "recorder/stop", "recorder/step",
    "recorder/inline/rewrite", "recorder/inline/checks", "recorder/inline/log", "recorder/inline", "recorder",
    "cli", "cli/sql_shell", "cli/debugger", "cli/dap", "cli/commands",
]


def find_violations(root: pathlib.Path) -> list[str]:
    ranks = {directory: rank for rank, directory in enumerate(DIRECTORY_ORDER)}
    violations = []
    for layer in sorted({directory.split("/")[0] for directory in DIRECTORY_ORDER}):
        for path in sorted([*(root / layer).rglob("*.h"), *(root / layer).rglob("*.cpp")]):
            source = path.relative_to(root)
            if str(source.parent) not in ranks:
                violations.append(f"{source}: add {source.parent} to DIRECTORY_ORDER")
                continue
            for header in re.findall(r'^#include "([^"]+)/[^"/]+"', path.read_text(), re.MULTILINE):
                if ranks.get(header, len(ranks)) > ranks[str(source.parent)]:
                    violations.append(f"{source} includes a header of {header}, which is above it")
    return violations


if __name__ == "__main__":
    sys.exit("\n".join(find_violations(pathlib.Path(__file__).resolve().parents[2])) or 0)
