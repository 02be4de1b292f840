from importlib.metadata import version

from memory_toolkits.cli.main import main


def test_version_names_the_installed_release(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"memtk {version('memory-toolkits')}\n"
