import re
from importlib.metadata import version

from memory_toolkits.cli.main import main
from memory_toolkits.cli.process import say
from tests.support.harness import REPOSITORY


def test_version_names_the_installed_release(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"memtk {version('memory-toolkits')}\n"


def test_commands_print_only_through_the_function_that_escapes(capsys):
    say("a\x1b[2J\nb", "c\x9b\u202e")
    assert capsys.readouterr().out == "a\\x1b[2J\\nb\nc\\x9b\\u202e\n"
    sources = (REPOSITORY / "memory_toolkits" / "cli").rglob("*.py")
    printing = [path.name for path in sources if re.search(r"\sprint\(", path.read_text("utf-8"))]
    assert printing == ["process.py"]
