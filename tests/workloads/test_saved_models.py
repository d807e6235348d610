"""`save_model` and `load_model`."""

import copy

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("tensorly")

from safetensors.torch import save_file
from torch import nn

from pytest_energy import EnergyError
from pytest_energy.workloads.adviser import load_model, save_model
from pytest_energy.workloads.conv import factorize

BATCH = torch.randn(2, 8, 6, 6, generator=torch.Generator().manual_seed(0))


def network(channels=8, stride=1, classes=16):
    return nn.Sequential(
        nn.Conv2d(channels, 16, 3, stride), nn.Flatten(), nn.Linear(256, 16), nn.Linear(16, classes)
    )


@pytest.fixture
def saved(tmp_path):
    model = network()
    model[0], model[2] = factorize(model[0], "cp", 0.5), factorize(model[2], "svd", 0.5)
    save_model(model, path := tmp_path / "new folder" / "model.safetensors")
    return path


@pytest.mark.parametrize("engine", ["lean", "tltorch"])
@pytest.mark.parametrize("method", ["cp", "tucker", "tt"])
def test_a_fresh_model_gives_the_saved_one_s_output(tmp_path, method, engine):
    model = network()
    for index in 0, 2:
        model[index] = factorize(model[index], method, 0.5, engine=engine)
    save_model(model, path := tmp_path / "model.safetensors")
    loaded = load_model(network(), path)
    assert [type(layer) for layer in loaded] == [type(layer) for layer in model]
    torch.testing.assert_close(loaded(BATCH), model(BATCH))


def test_a_model_of_one_layer_and_a_layer_with_two_names(tmp_path):
    layer, path = factorize(nn.Linear(6, 6), "svd", 0.7), tmp_path / "model.safetensors"
    save_model(layer, path)
    torch.testing.assert_close(load_model(nn.Linear(6, 6), path)(BATCH), layer(BATCH))
    save_model(nn.Sequential(layer, layer), path)
    loaded = load_model(nn.Sequential(*[nn.Linear(6, 6)] * 2), path)
    assert loaded[0] is loaded[1]
    torch.testing.assert_close(loaded(BATCH), layer(layer(BATCH)))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (network(channels=4), "layer '0' differs"),
        (network(stride=2), "layer '0' differs: .*stride"),
        (network(classes=3), r"layer '3' differs: its weight is \(3, 16\), and \(16, 16\)"),
        (network()[:2], "layer '2' differs: the model has none"),
        (network()[:3], "layer '3' differs: only the file has"),
        (network().append(nn.LayerNorm(16)), "layer '4' differs: only the model has"),
        (nn.Sequential(nn.ReLU()), "layer '0' differs: it is a ReLU"),
    ],
)
def test_the_wrong_model_is_named_by_its_layer_and_left_as_it_was(saved, other, message):
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(EnergyError, match=message):
        load_model(other, saved)
    torch.testing.assert_close(other.state_dict(), before)


def test_other_files_are_refused(saved, tmp_path):
    save_file(network().state_dict(), plain := tmp_path / "plain.safetensors")
    (cut := tmp_path / "cut.safetensors").write_bytes(saved.read_bytes()[:-9])
    for path, message in [
        (plain, "plain tensors"),
        (cut, "cannot be read"),
        (tmp_path / "missing", "cannot be read"),
    ]:
        with pytest.raises(EnergyError, match=message):
            load_model(network(), path)


def test_weights_that_were_saved_apart_are_not_loaded_into_one(tmp_path):
    apart, tied = (nn.Sequential(nn.Embedding(6, 6), nn.Linear(6, 6)) for _ in range(2))
    tied[1].weight = tied[0].weight
    save_model(apart, path := tmp_path / "model.safetensors")
    with pytest.raises(EnergyError, match=r"layer '1' differs: its weight is tied to 0\.weight"):
        load_model(tied, path)
    save_model(tied, path)
    assert torch.equal(load_model(apart, path)[1].weight, load_model(tied, path)[0].weight)


def test_another_activation_is_another_model(tmp_path):
    save_model(network().extend([nn.Dropout(), nn.ReLU()]), path := tmp_path / "model.safetensors")
    load_model(network().extend([nn.Identity(), nn.ReLU()]), path)
    with pytest.raises(EnergyError, match="layer '5' differs: it is a GELU, and was a ReLU"):
        load_model(network().extend([nn.Dropout(), nn.GELU()]), path)


def test_each_convolution_keeps_its_layout(tmp_path):
    def build():
        return nn.Sequential(nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 3))

    model = build()
    model[:2].to(memory_format=torch.channels_last)
    save_model(model, path := tmp_path / "model.safetensors")
    strides = [layer.weight.stride() for layer in load_model(build(), path)]
    assert strides == [layer.weight.stride() for layer in model]


def test_state_that_is_no_tensor_is_named(tmp_path):
    class Counted(nn.Linear):
        def get_extra_state(self):
            return {"calls": 1}

    with pytest.raises(EnergyError, match="cannot hold _extra_state"):
        save_model(Counted(2, 2), tmp_path / "model.safetensors")
