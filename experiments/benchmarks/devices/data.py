"""The three devices' recordings, as clips of one length, and their splits."""

import itertools
import re
import struct
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.io import wavfile

from ...common.errors import InputError
from ...common.harness.download import locate
from ..settings import TEST, TRAIN, VALIDATION
from . import circuit as simulation

CLIP = 11_025
# The training inputs are scaled to this level, which is about that of audio that peaks near 1.
INPUT_RMS = 0.25

# Where each device's files are on GitHub. The file `<name>.sha256` beside this one lists them.
_ORIGINS = {
    "amplifier": "stepanmk/grey-box-amp/86f5a4a62255d27260c397d6df9ca668943d0f79/docs/audio",
    "klon": (
        "jatinchowdhury18/KlonCentaur/f3bb633a593b6fbb22a44c1ef9d1dbedbfe92d5b/GainStageTraining"
    ),
}
# Bass, middle and treble.
_UNSEEN_TONES = ([3, 7, 1], [6, 5, 5], [5, 2, 5], [5, 5, 8])
# The same quarter seconds are held out of every recording, since many have the same input.
_AMPLIFIER_PARTS = np.full(20, TRAIN)
_AMPLIFIER_PARTS[[4, 9, 14]], _AMPLIFIER_PARTS[[6, 11, 16]] = VALIDATION, TEST
_GAINS, _UNSEEN_GAIN = (0, 25, 50, 75, 100), 50


class Clips(NamedTuple):
    x: np.ndarray  # (clips, samples)
    y: np.ndarray
    knobs: np.ndarray  # (clips, knobs), from -1 to 1
    part: np.ndarray  # TRAIN, VALIDATION or TEST, by the audio
    unseen: np.ndarray  # whether training leaves out the clip's setting

    def rows(self, part: int, unseen: bool = False) -> np.ndarray:
        return np.flatnonzero((self.part == part) & (self.unseen == unseen))


def _joined(groups: list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]]) -> Clips:
    """Join each setting's clips, and scale the inputs and outputs by the training clips."""
    x, y, knobs, part, unseen = zip(*groups, strict=True)
    counts = list(map(len, x))
    clips = Clips(
        np.concatenate(x),
        np.concatenate(y),
        np.repeat(knobs, counts, axis=0).astype("float32"),
        np.concatenate(part),
        np.repeat(unseen, counts),
    )
    x_rms, y_rms = (np.sqrt(np.mean(each[clips.rows(TRAIN)] ** 2)) for each in clips[:2])
    inputs, outputs = clips.x * INPUT_RMS / x_rms, clips.y / y_rms
    return clips._replace(x=inputs.astype("float32"), y=outputs.astype("float32"))


def _recordings(folder: Path | None, name: str, length: int) -> dict[str, np.ndarray]:
    """The first channel of each of a device's files."""
    listed = map(str.split, Path(__file__).with_name(f"{name}.sha256").read_text().splitlines())
    files = {file: (f"{_ORIGINS[name]}/{file}", digest) for digest, file in listed}
    found = {}
    for file, path in locate(folder and folder / name, files, name).items():
        try:
            with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
                samples = wavfile.read(path)[1]
        except (ValueError, EOFError, struct.error) as error:
            raise InputError(f"cannot read {path}: {error}") from None
        if len(samples) != length or samples.dtype != np.int16:
            raise InputError(f"{path} must hold {length} samples of 16 bits, as it was published")
        found[file] = samples.reshape(length, -1)[:, 0] / 2**15
    return found


def amplifier(folder: Path | None) -> Clips:
    """A Marshall JVM410H valve amplifier, at 23 settings of its bass, middle and treble."""
    files, groups = _recordings(folder, "amplifier", len(_AMPLIFIER_PARTS) * CLIP), []
    inputs = {file.rpartition("file_")[2]: x for file, x in files.items() if "_input" in file}
    for file, y in files.items():
        if found := re.search(r"B(\d+)_M(\d+)_T(\d+)_G5_file_(\d)\.wav", file):
            *tone, number = map(int, found.groups())
            x, y = (each.reshape(-1, CLIP) for each in (inputs[f"{number}_input.wav"], y))
            groups.append((x, y, np.array(tone) / 5 - 1, _AMPLIFIER_PARTS, tone in _UNSEEN_TONES))
    return _joined(groups)


def pedal(folder: Path | None) -> Clips:
    """A SPICE model of the Klon Centaur's gain stage, at five settings of its gain."""
    files = _recordings(folder, "klon", 2 * CLIP)
    numbers = sorted({int(re.findall(r"\d+", file)[-1]) for file in files})

    def clips(name: object) -> np.ndarray:
        # A file's first half holds the simulation's start-up.
        return np.array([files[f"Data{name}/sample{number}.wav"][CLIP:] for number in numbers])

    x, groups = clips("In"), []
    part = np.resize([TRAIN, TRAIN, VALIDATION, TRAIN, TRAIN, TEST, TRAIN], len(x))
    for gain in _GAINS:
        y = clips(gain)
        y -= _drift(y[part == TRAIN].mean(axis=0))
        groups.append((x, y, np.array([gain / 50 - 1]), part, gain == _UNSEEN_GAIN))
    return _joined(groups)


def _drift(mean: np.ndarray) -> np.ndarray:
    """What is left of the start-up: a decaying offset that no input predicts."""

    def decay(time: np.ndarray, size: float, rate: float) -> np.ndarray:
        return size * np.exp(-rate * time)

    time = np.linspace(0, 1, len(mean))
    return decay(time, *optimize.curve_fit(decay, time, mean, (mean[0], 5))[0])


def circuit(folder: Path | None) -> Clips:
    """Our own simulation. Training sees a grid of 27 settings, and none of 8 between them."""
    grids = (itertools.product(values, repeat=3) for values in ((-1, 0, 1), (-0.5, 0.5)))
    settings = np.array([*itertools.chain(*grids)])
    part = np.repeat([TRAIN, VALIDATION, TEST], [8, 3, 3])
    x = simulation.notes(np.random.default_rng(0), len(settings) * len(part), CLIP)
    y = simulation.ladder(x, np.repeat(settings, len(part), axis=0))
    each = zip(np.split(x, len(settings)), np.split(y, len(settings)), settings, strict=True)
    return _joined([(x, y, knobs, part, abs(knobs[0]) == 0.5) for x, y, knobs in each])


READERS: dict[str, Callable[[Path | None], Clips]] = {
    reader.__name__: reader for reader in (amplifier, pedal, circuit)
}
