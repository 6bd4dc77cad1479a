"""Running the command line in this process."""

from click.testing import CliRunner

from warpenv.cli import main

SMALL = ["--num-envs", "8", "--device", "cpu", "--set", "train.rollout_length=8", "--set", "train.epochs=1"]


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def succeeds(*arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.output
    return result


def refusal(*arguments):
    """The message of a command that must end with a plain error."""
    result = cli(*arguments)
    assert result.exit_code == 1 and isinstance(result.exception, SystemExit), result.output
    return result.output
