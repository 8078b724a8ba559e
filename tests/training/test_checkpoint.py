"""A checkpoint that cannot be trusted."""

import io

import pytest
import torch
from samples import same_weights, small

from dgutils.methods.method import cross_entropy
from dgutils.training import fit


def with_a_flipped_byte(content):
    weights = torch.load(io.BytesIO(content))["network"]["head.weight"]
    at = content.index(weights.numpy().tobytes()) + 2
    return content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]


def something_else(_):
    torch.save({"network": {}}, buffer := io.BytesIO())
    return buffer.getvalue()


DAMAGE = {
    "empty": lambda _: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "flipped": with_a_flipped_byte,
    "foreign": something_else,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_checkpoint_starts_the_run_afresh(pictures, tmp_path, damage):
    study, file = small(pictures, steps=3), tmp_path / "checkpoint.pt"

    def trained():
        network = study.untrained()
        fit(network, study.sources("c"), cross_entropy, {}, study.settings, checkpoint=file)
        return network

    whole = trained()
    file.write_bytes(damage(file.read_bytes()))
    with pytest.warns(UserWarning, match="checkpoint.pt is damaged.*afresh"):
        assert same_weights(trained(), whole)
