from benchmarks.soak import soak


def test_no_action_is_wrong_through_reloads_kills_freezes_and_garbage(copy_file, contrary_file):
    result = soak([copy_file, contrary_file], total=10_000, pause=0.2)
    assert (result["wrong"], result["tracebacks"]) == (0, [])
    assert result["right"] >= 10_000
    assert result["missed"] > 0
    assert sum(key.startswith("from ") for key in result) == 2
