"""A reward model that is known to be at chance chooses nothing."""

import json
import shutil

import pytest

import pprmctl


def test_a_model_at_chance_neither_searches_nor_rewards_nor_is_served(tmp_path, prm, policy):
    folder, feed = shutil.copytree(prm, tmp_path / "prm"), [{"problem": "1+2", "answer": "3"}]
    manifest = json.loads((folder / "pprmctl.json").read_text())
    manifest["run"]["better_than_chance"] = False
    (folder / "pprmctl.json").write_text(json.dumps(manifest))
    both = {"model": policy, "reward_model": folder, "device": "cpu"}
    uses = [
        lambda: list(pprmctl.search(feed, **both)),
        lambda: pprmctl.train_policy(feed, output=tmp_path / "m", **both),
        lambda: pprmctl.serve(model=folder, port=0),
        lambda: pprmctl.rewards.RewardFunction(folder)(prompts=["1+2"], completions=["3"]),
    ]
    for use in uses:
        with pytest.raises(pprmctl.PprmctlError, match="was at chance in its validation"):
            use()
