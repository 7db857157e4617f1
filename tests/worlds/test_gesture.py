import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

from hardwire import InputError
from hardwire.worlds.gesture import USERS, Gesture
from tests.support.gestures import ACCEPT, BODY, HEAD, LEFT, RIGHT


@pytest.mark.filterwarnings("error")
def test_environment_passes_gymnasium_checker():
    check_env(gym.make("hardwire.worlds:hardwire/Gesture-v0", noise=0.1).unwrapped)


def test_detail_feature_is_observable_only_at_its_camera_position():
    env = Gesture()
    first_observation, _ = env.reset(options={"case": "surprise-down-open"})
    assert list(first_observation.values()) == [1, 0, 1, 0, 0, 0, 0]
    details = [list(env.step(action)[0].values())[4:] for action in (HEAD, LEFT, RIGHT, BODY)]
    assert details == [[3, 0, 0], [0, 0, 0], [0, 0, 3], [0, 0, 0]]


def test_accept_is_rewarded_at_the_target_probability_and_penalized_otherwise():
    env = Gesture(share=0.2)
    rewards = []
    for seed in range(2000):
        env.reset(seed=seed)
        rewards.append(env.step(ACCEPT)[1])
    assert len(USERS) == 49
    assert set(rewards) == {1, -10}
    assert rewards.count(1) == pytest.approx(400, abs=55)


def test_noise_sets_the_probability_of_a_misread_feature():
    env = Gesture(noise=0.25)
    env.reset(seed=0, options={"case": "smile-down-down"})
    faces = [env.step(HEAD)[0]["face"] for _ in range(2000)]
    assert [faces.count(code) for code in range(4)] == pytest.approx([0, 250, 1500, 250], abs=60)


def test_misspelled_target_error_suggests_the_nearest_name():
    with pytest.raises(InputError, match='Did you mean "smile-down-point"'):
        Gesture(target="smile-down-pint")
