"""The options, the devices, the models and the training recipe."""

from dataclasses import dataclass

from .. import settings

REAL = ("amplifier", "pedal")
SIMULATED = "circuit"
DATASETS = (*REAL, SIMULATED)

OURS, CONCAT = "dynamic", "concat"
RIVALS = (CONCAT, "film", "hypernetwork")
# A model with this ending trains under Adam, and the others under SOAP.
ADAM = "_adam"
MODELS = (OURS, *RIVALS, OURS + ADAM, CONCAT + ADAM)
UNITS = (8, 16)
# The concatenation also tries these on the real devices, until it matches our widest layer.
WIDER = (24, 32)

STEPS = {"amplifier": 12_000, "pedal": 6_000, SIMULATED: 4_000}
QUICK_STEPS = 200
# A step trains on one block of each stream, and the state goes on to the next block.
STREAMS, BLOCK = 32, 256
# After so many blocks a stream moves to another place. Its first block there is not scored.
BLOCKS_IN_A_ROW = 16
# The samples at the start of a held-out clip that are not scored.
WARM_UP = 1024
RISING_SHARE = 0.03
FIRST_RATE, MOST_DOUBLINGS = 0.02, 5
# The runs that choose the rate and the encoder are this many times shorter than the last ones.
SEARCH_DIVISOR = 4
CHECKPOINTS = 8


@dataclass(frozen=True, kw_only=True)
class Options(settings.Options):
    datasets: tuple[str, ...] = ()
    units: tuple[int, ...] = ()
    steps: int | None = None

    def steps_for(self, dataset: str) -> int:
        return self.steps or (QUICK_STEPS if self.quick else STEPS[dataset])
