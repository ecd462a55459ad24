import pytest
from dynamic_kernels_experiments.papers.geo100 import features
from dynamic_kernels_experiments.papers.geo100.backbones import SIDE


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DYNAMIC_KERNELS_CACHE", str(tmp_path / "cache"))


class ColourBackbone:
    """Pools a photo's colours, and counts the photos that it sees."""

    def __init__(self):
        self.seen = 0
        self.interrupt_after = None

    def predict_on_batch(self, pixels):
        assert pixels.shape[1:] == (SIDE, SIDE, 3)
        if self.seen == self.interrupt_after:
            raise KeyboardInterrupt
        self.seen += len(pixels)
        return pixels.max(axis=(1, 2)) / 255


@pytest.fixture
def backbone(monkeypatch):
    model = ColourBackbone()
    monkeypatch.setattr(features, "load_backbone", lambda name: model)
    return model
