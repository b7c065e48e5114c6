"""Data sets written here by Minari itself."""

import json

import pytest
from formats.reading import cells_of, frame_of

from offpolicy import InputError

gym = pytest.importorskip("gymnasium")
minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Counter(gym.Env):
    """Counts three steps, and reports a probability that tells which action it belongs to."""

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {"action_prob": 1.0, "place": 10}

    def step(self, action):
        self.count += 1
        info = {"action_prob": (0.25, 0.75)[action], "place": 10 + self.count}
        return self.count, float(action), self.count == 3, False, info


@pytest.fixture(params=["hdf5", "arrow"])
def dataset(request, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(Counter(), record_infos=True, data_format=request.param)
    for actions in ([0, 1, 1], [1, 0, 0]):
        env.reset()
        for action in actions:
            env.step(action)
    return env.create_dataset("counter-v0")


def test_infos_line_up_with_actions(dataset, tmp_path):
    cells = cells_of(tmp_path / "counter-v0")
    assert cells["episode"] == [0, 0, 0, 1, 1, 1]
    assert cells["state"] == cells["step"] == [0, 1, 2] * 2
    assert cells["terminated"] == [False, False, True] * 2
    assert cells["infos/action_prob"] == [(0.25, 0.75)[action] for action in cells["action"]]
    assert cells_of(dataset) == cells_of(tmp_path / "counter-v0/data/metadata.json") == cells
    as_state = cells_of(dataset, columns={"state": "infos/place"})
    assert as_state["infos/place"] == [10, 11, 12] * 2


def test_the_environment_that_metadata_names_is_not_imported(dataset, tmp_path):
    path = tmp_path / "counter-v0/data/metadata.json"
    metadata = json.loads(path.read_text())
    metadata["env_spec"] = gym.envs.registration.EnvSpec("A-v0", "no_such_module:Env").to_json()
    path.write_text(json.dumps(metadata))
    assert frame_of(path).height == 6
    path.write_text(json.dumps({k: v for k, v in metadata.items() if k != "action_space"}))
    with pytest.raises(InputError, match="would import"):
        frame_of(path)
    path.write_text(json.dumps(metadata | {"total_episodes": 3}))
    with pytest.raises(InputError, match="Minari cannot read"):
        frame_of(path)
