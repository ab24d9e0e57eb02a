from bench.usage import MachineTicks


def test_the_stolen_share_is_of_time_wanted_between_two_readings(tmp_path):
    stat = tmp_path / "stat"
    stat.write_text("cpu  100 0 50 1000 20 0 10 40 0 0\ncpu0 1 2 3 4 5 6 7 8 0 0\n")
    before = MachineTicks.read(stat)
    stat.write_text("cpu  140 5 70 9000 900 5 15 65 0 0\ncpu0 1 2 3 4 5 6 7 8 0 0\n")
    assert MachineTicks.read(stat).stolen_share(since=before) == 0.25
    assert before.stolen_share(since=before) == 0
