"""Imports run one way, and the heavy libraries stay where they belong."""

import ast
import subprocess
import sys

from analog_depth_ros.config import Config
from helpers import ROOT

PACKAGE = "analog_depth_ros"
RANKS = [
    {"arrays", "errors", "latest", "interrupts"},
    {"geometry"},
    {"frames", "config", "io", "video", "scale", "models", "engines", "sim", "window"},
    {"pipeline", "replay"},
    {"evaluate"},
    {"ros", "cli", "__main__"},
]


def imports():
    for file in (ROOT / PACKAGE).rglob("*.py"):
        part = file.relative_to(ROOT / PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield part, node.module.split(".")
            elif isinstance(node, ast.Import):
                yield from ((part, alias.name.split(".")) for alias in node.names)


def test_imports_run_one_way():
    rank = {name: level for level, names in enumerate(RANKS) for name in names}
    for part, (top, *rest) in imports():
        assert top != "offline"
        assert top != "rclpy" or part == "ros"
        assert top != PACKAGE or rank[rest[0]] <= rank[part], (part, rest)


def test_help_imports_nothing_heavy():
    script = (
        f"import sys, {PACKAGE}.cli.main; assert not {{'numpy', 'cv2', 'torch'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_manual_lists_every_setting():
    manual = (ROOT / "docs/nodes.md").read_text()
    assert [name for name in Config.__dataclass_fields__ if f"`{name}`" not in manual] == []
