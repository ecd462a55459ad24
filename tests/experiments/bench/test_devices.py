import math
import shutil

import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.benchmarks.devices import (
    circuit,
    data,
    experiment,
    networks,
    report,
    training,
)
from dynamic_kernels_experiments.benchmarks.devices.settings import MODELS, STREAMS
from dynamic_kernels_experiments.cli import main
from dynamic_kernels_experiments.common.errors import InputError
from keras import ops
from scipy import signal

from ...dynamic_kernels.helpers import assert_close, normal, stirred


@pytest.mark.slow
@pytest.mark.parametrize("name, counts", [("amplifier", (720, 23, 4)), ("pedal", (535, 5, 1))])
def test_no_held_out_audio_or_setting_is_trained_on(name, counts, shared_data):
    clips = data.READERS[name](shared_data)
    seen, unseen = ({*map(tuple, clips.knobs[clips.unseen == flag])} for flag in (False, True))
    assert (len(clips.x), len(seen) + len(unseen), len(unseen)) == counts and not seen & unseen
    loud = clips.x.std(axis=1) > 0.01
    audio = [{x.tobytes() for x in clips.x[loud & (clips.part == part)]} for part in range(3)]
    assert sum(map(len, audio)) == len(set.union(*audio))
    assert np.mean(clips.y[clips.rows(data.TRAIN)] ** 2) == pytest.approx(1, rel=1e-3)
    # Without the correction, each of the pedal's clips would start 0.4 below zero.
    assert abs(clips.y[:, :1000].mean()) < 0.05


def test_a_missing_or_damaged_recording_is_named(shared_data, tmp_path):
    with pytest.raises(InputError, match="amplifier is not one"):
        data.amplifier(tmp_path)
    shutil.copytree(
        shared_data / "amplifier", tmp_path / "amplifier", copy_function=shutil.copyfile
    )
    path = next(tmp_path.rglob("*_9.wav"))
    for content in (b"", b"not audio", path.read_bytes()[:30], path.read_bytes()[:5000]):
        path.write_bytes(content)
        with pytest.raises(InputError, match=path.name):
            data.amplifier(tmp_path)


@pytest.mark.parametrize("knobs", [(-1, -1, 0), (0, 1, 1), (1, 1, -1)])
def test_a_quiet_signal_meets_the_ladders_linear_filter(knobs):
    x, (cutoff, resonance, drive) = 1e-5 * normal(1, 400, dtype="float64"), knobs
    g = 2 * np.pi * 1000 * 3.0**cutoff / 88_200
    denominator = np.poly([1 - g] * 4) + np.r_[0, 0, 0, 0, 1.2 * (1 + resonance) * g**4]
    assert np.abs(np.roots(denominator)).max() < 1
    expected = signal.lfilter([0, 0, 0, g**4], denominator, 2 * 2.0**drive * np.repeat(x[0], 2))
    assert_close(1e5 * circuit.ladder(x, np.array([knobs], float))[0], 1e5 * expected[1::2])


def test_a_stream_continues_its_clip_and_is_not_scored_just_after_a_move():
    # Each sample holds its own position.
    x = np.arange(6 * data.CLIP, dtype="float32").reshape(6, -1)
    clips = data.Clips(x, x, x[:, :1], np.array([0, 0, 0, 1, 2, 0]), np.arange(6) == 5)
    draws = training.stages(clips, np.random.default_rng(0))
    x, knobs, y = map(np.concatenate, zip(next(draws), next(draws), strict=True))
    scored = np.isfinite(y).all(axis=(2, 3))
    assert x.max() < 3 * data.CLIP and 0.88 < scored.mean() < 0.95 and not scored[0].any()
    assert (x[1:, :, 0, 0] == x[:-1, :, -1, 0] + 1)[scored[1:]].all()
    assert (knobs[..., 0] == x[..., 0, 0] // data.CLIP * data.CLIP).all()


@pytest.mark.parametrize("form", ["film", "hypernetwork"])
def test_a_rival_follows_its_equations_across_two_calls(form):
    model = stirred(networks.build(networks.Plan(form, 2, 3, False)))
    x, c, layer = normal(STREAMS, 6, 1), normal(STREAMS, 3), model.stack[0]
    found = ops.concatenate([model([x[:, :3], c]), model([x[:, 3:], c])], axis=1)[0, :, 0]
    kernels, biases, shifts, slopes = (
        [weight.numpy().astype("float64") for weight in each]
        for each in (layer.kernels, layer.biases, layer.shifts, layer.slopes)
    )

    def product(index, v):
        kernel, amounts = kernels[index], c[0] @ slopes[index]
        if form == "hypernetwork":
            out = v @ (kernel + amounts.reshape(kernel.shape))
        else:
            out = (v * (1 + amounts)) @ kernel if index == 2 else (v @ kernel) * (1 + amounts)
        return out + biases[index] + c[0] @ shifts[index]

    h, expected = np.zeros(2), []
    for sample in x[0]:
        a, b = product(0, sample), product(1, h)
        keep, reset = np.split(1 / (1 + np.exp(-(a + b)[:4])), 2)
        h = keep * h + (1 - keep) * np.tanh(a[4:] + reset * b[4:])
        expected.append(product(2, h)[0])
    assert_close(found, np.array(expected), 1e-4)


def test_the_matching_width_is_read_off_between_the_logarithms():
    errors = pd.Series({8: 4.0, 16: 2.0, 32: 0.5})
    found = [report.matching_width(errors, target) for target in (9, 4, 1, 0.4)]
    assert found[:3] == pytest.approx([8, 8, 16 * 2**0.5]) and math.isnan(found[3])


@pytest.fixture
def short_clips(monkeypatch):
    monkeypatch.setattr(data, "CLIP", 80)
    for name, value in {"BLOCK": 4, "WARM_UP": 8}.items():
        monkeypatch.setattr(training, name, value)


@pytest.mark.slow
def test_the_search_goes_by_validation_ends_inside_its_range_and_resumes(
    tmp_path, monkeypatch, short_clips
):
    calls = []

    def learn(clips, plan, rate, steps, seed, tested):
        """Ours diverges above 0.08, and there on one seed. Only the rival gains by an encoder."""
        calls.append(plan)
        ours = plan.model == "dynamic"
        best = 0.08 if ours else 0.0025 if plan.encoder else 0.01
        error = (1 + 0.1 * abs(math.log2(rate / best))) * (1 if ours else 5) * 16 / plan.units
        error *= (2 if ours else 0.4) ** plan.encoder * (math.nan if rate > 0.1 / (1 + seed) else 1)
        names = ["validation_seen", "validation_unseen"]
        names += ["test_seen", "test_unseen", *report.CURVE] * tested
        return dict.fromkeys(names, error) | {"parameters": 1, "seconds": 8.0}

    monkeypatch.setattr(experiment, "learn", learn)
    monkeypatch.setitem(data.READERS, "pedal", data.circuit)
    line = f"devices --datasets pedal --models dynamic,concat --runs 2 --out {tmp_path}".split()
    assert main(line) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    final = results[results.stage == "final"]
    assert {*zip(final.model, final.encoder, final.rate, strict=True)} == {
        ("dynamic", 0, 0.08),
        ("dynamic", 0, 0.04),
        ("dynamic", 0, 0.02),
        ("concat", 1, 0.0025),
    }
    assert results.test_seen[results.stage == "search"].isna().all()
    assert results[(results.model == "concat") & (results.encoder == 1)].rate.min() == 0.00125
    assert sorted(set(final.units[final.model == "concat"])) == [8, 16, 24, 32]
    text = (tmp_path / "report.md").read_text()
    assert "| pedal | 16 | seen | concat | 0.55 (0.55 to 0.55) |" in text
    assert "| pedal | 16 | 29 | yes |" in text
    assert main(line) == 0 and len(calls) == len(results)


@pytest.mark.slow
@pytest.mark.backend("torch")  # which compiles nothing
def test_the_command_trains_every_model_and_reports(tmp_path, monkeypatch, short_clips):
    monkeypatch.setattr("dynamic_kernels_experiments.benchmarks.devices.settings.QUICK_STEPS", 100)
    monkeypatch.setattr(training, "STAGE", 10)
    assert main(f"devices --quick --models {','.join(MODELS)} --out {tmp_path}".split()) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results.model) == list(MODELS) and (results.test_seen < 100).all()
    assert (results.checkpoint_8 < results.checkpoint_1).all()
    assert (tmp_path / "training.png").exists()
