"""A trainer on MuJoCo resumes exactly."""

from tests.recovery.support import check_a_killed_trainer_resumes


def test_a_killed_trainer_resumes_on_half_cheetah(tmp_path):
    # It saves 100 steps into the second episode, whose reset had no seed.
    check_a_killed_trainer_resumes(tmp_path, "gym:HalfCheetah-v5", {}, 1100)
