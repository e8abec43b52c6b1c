import pytest

from tests.cli.test_run import samples


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_command_reads_everything_inside_a_launcher_s_job(cli, photos, monkeypatch, command):
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    result = cli(command, photos / "list.txt", "-w", 0)
    assert (result.status, result.err) == (0, "")
    assert command == "check" or samples(result) == 6
