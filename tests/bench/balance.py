"""What eight ranks give `train-rm` on real trees: one rank's tokens, over those of each update's fullest rank."""

from transformers import AutoTokenizer

from tests.support.helpers import DATA, SMOL
from tests.support.real_pairs import RANKS, math_aps_pairs, prm800k_pairs, speed_up


def main():
    if not (DATA / "train").exists():
        print("train-rm on eight ranks: skipped, since the trees are not under PPRMCTL_TEST_DATA")
        return
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    for name, pairs in (("PRM800K", prm800k_pairs()), ("MATH-APS", math_aps_pairs())):
        print(f"train-rm on {RANKS} ranks, {len(pairs):,} pairs of {name}: {speed_up(pairs, tokenizer):.2f}x one rank")
