"""Summaries and trace names carry the rank that a launcher sets."""

import re

SCRIPT = """
    import multiprocessing, os, torch

    def run_rank(variables):
        os.environ.update(variables)
        torch.empty(1 << 20, dtype=torch.uint8, device="cuda")

    for variables in [
        {"RANK": "0", "OMPI_COMM_WORLD_RANK": "7", "SLURM_PROCID": "8"},
        {"OMPI_COMM_WORLD_RANK": "1", "SLURM_PROCID": "8"},
        {"PMI_RANK": "2", "SLURM_PROCID": "8"},
        {"RANK": "", "SLURM_PROCID": "3"},
    ]:
        worker = multiprocessing.get_context("fork").Process(target=run_rank, args=[variables])
        worker.start()
        worker.join()
"""


def test_summary_and_traces_have_the_rank(simulate, tmp_path):
    result = simulate(SCRIPT, "--record", tmp_path / "run.csv")
    ranks = sorted(re.findall(r"rank (\d)\), GPU 0", result.stderr))
    names = sorted(file.name for file in tmp_path.iterdir())
    assert (ranks, names) == (
        ["0", "1", "2", "3"],
        ["run.csv", "run.rank1.csv", "run.rank2.csv", "run.rank3.csv"],
    )
