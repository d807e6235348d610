"""The adviser on language models, on int8, and on layers other than Linear and plain Conv2d."""

import itertools
import math

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("tensorly")

from torch import nn

from pytest_energy import EnergyError, advise
from pytest_energy.workloads.adviser import load_model, save_model
from pytest_energy.workloads.adviser._opened import OpenAttention
from pytest_energy.workloads.int8._layers import has_kernels

needs_int8 = pytest.mark.skipif(not has_kernels(torch.ones(1)), reason="no oneDNN on x86 here")


@pytest.fixture
def ask(charge):
    """Each weight costs the same, and half of that in int8."""
    charge[1].update({"weight": 1e-6, "int8": 0.5e-6})
    torch.manual_seed(0)
    return lambda *given, **more: advise(*given, sources=charge[0], **{"ratios": [0.4], **more})


def reopened(new, fresh, tmp_path):
    save_model(new, tmp_path / "new.safetensors")
    return load_model(fresh, tmp_path / "new.safetensors")


def of_rank_two(layer):
    groups, weight = getattr(layer, "groups", 1), layer.weight
    left = torch.randn(groups, len(weight) // groups, 2)
    weight.data = (left @ torch.randn(groups, 2, weight[0].numel())).view(weight.shape) / 10
    return layer


@needs_int8
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(32, 32), (64, 32)),
        (lambda: nn.Conv1d(16, 16, 3, padding="same", padding_mode="circular"), (8, 16, 9)),
        (lambda: nn.Conv2d(16, 32, 3, 2, 1, groups=2), (8, 16, 7, 7)),
        (lambda: nn.Conv3d(8, 16, 2), (8, 8, 3, 3, 3)),
    ],
)
@pytest.mark.parametrize(
    ("prepare", "limit", "choice"),
    [
        (of_rank_two, 0.1, "svd 0.4 int8"),
        (of_rank_two, 1e-3, "svd 0.4"),
        (lambda x: x, 0.1, "int8"),
    ],
)
def test_each_layer_gets_the_cheapest_that_holds(
    ask, make, shape, prepare, limit, choice, tmp_path
):
    layer, x = prepare(make()), torch.randn(shape) + 1
    new, table = ask(layer, x, limit)
    assert table.rows[0].choice == choice
    assert (new(x) - layer(x)).norm() <= limit * layer(x).norm()
    assert torch.equal(reopened(new, make(), tmp_path)(x), new(x))
    with pytest.raises(EnergyError, match="another model"):
        reopened(new, nn.Linear(32, 33), tmp_path)


def test_a_vocabulary_head_takes_memory_in_proportion_to_the_layer(ask, monkeypatch):
    head, zeros = of_rank_two(nn.Linear(16, 50257)), torch.zeros

    def within_reason(*shape, **options):
        assert zeros(*shape, device="meta").numel() <= head.weight.numel()
        return zeros(*shape, **options)

    monkeypatch.setattr(torch, "zeros", within_reason)
    assert ask(head, torch.randn(8, 16), int8=False).table.rows[0].method == "svd"


def test_by_default_a_common_offset_hides_no_error(ask):
    layer, x = nn.Linear(32, 32), torch.randn(64, 32)
    layer.bias.data -= 100
    assert ask(layer, x, 0.05, int8=False).table.saved
    assert not ask(layer, x, int8=False).table.saved


def gpt2():
    transformers = pytest.importorskip("transformers")
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 64, "initializer_range": 0.3}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)
    return transformers.GPT2LMHeadModel(config).eval()


@torch.no_grad()
def text_of(model):
    """What it writes itself, so that any change to it costs perplexity. The end is padding."""
    ids = torch.randint(64, (128, 1))
    for _ in range(11):
        ids = torch.cat([ids, model(ids).logits[:, -1].softmax(1).multinomial(1)], 1)
    mask = (torch.arange(12) < torch.randint(6, 13, (128, 1))).long()
    return {"input_ids": ids * mask, "attention_mask": mask}


@torch.no_grad()
def perplexity(model, batch):
    batch = {name: value[1::2] for name, value in batch.items()}
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return math.exp(model(**batch, labels=labels).loss)


@needs_int8
def test_a_language_model_keeps_its_perplexity_and_its_tied_weights(ask, tmp_path):
    model = gpt2()
    new, table = ask(model, text := text_of(model))

    assert table.perplexity.original == pytest.approx(perplexity(model, text), rel=1e-4)
    assert table.perplexity.new == pytest.approx(perplexity(new, text), rel=1e-4)
    assert table.perplexity.growth < table.perplexity.high <= 0.05
    assert [row.int8 for row in table.rows] == [True] * 4 + [False]
    assert table.rows[-1].reason == "it is tied to transformer.wte"
    assert table.int8.perplexity.new != table.perplexity.original
    loaded = reopened(new, gpt2(), tmp_path)
    assert torch.equal(loaded(**text).logits, new(**text).logits)
    for each in new, loaded:
        assert each.lm_head.weight is each.transformer.wte.weight
    assert (
        loaded.generate(text["input_ids"][:1, :3], min_new_tokens=2, max_new_tokens=2).numel() == 5
    )
    lax = ask(model, text, max_perplexity_growth=10, int8=False).table
    assert lax.perplexity.growth > 0.05


class Masked(nn.Module):
    """Scores its vocabulary at each token, but from the later tokens too."""

    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 8), nn.Linear(8, 9)

    def forward(self, ids):
        return self.head(self.words(ids) + self.words(ids).mean(1, keepdim=True))


def test_a_model_that_sees_ahead_has_no_perplexity(ask):
    with pytest.raises(ValueError, match="needs a language model"):
        ask(Masked(), torch.randint(9, (4, 5)), max_perplexity_growth=0.1)


def test_open_attention_is_torchs():
    torch.manual_seed(0)
    hidden = torch.ones(4, 5).triu(2).bool()
    for first, batch, key_size, mask, padded, weights in itertools.product(
        (True, False), ((3,), ()), (8, 6), (None, "one", "each"), (True, False), (None, True, False)
    ):
        original = nn.MultiheadAttention(8, 2, kdim=key_size, batch_first=first).eval()
        original.in_proj_bias.data.normal_()
        sizes = (4, 8), (5, key_size), (5, 8)
        given = [
            torch.randn(*batch, *size).movedim(0, len(batch) - first * len(batch)) for size in sizes
        ]
        options = {
            "attn_mask": {"one": hidden, "each": hidden.repeat(2 * math.prod(batch), 1, 1)}.get(
                mask
            ),
            "key_padding_mask": (torch.arange(5) == 1).expand(*batch, 5) if padded else None,
            "need_weights": weights is not None,
            "average_attn_weights": bool(weights),
        }
        found = OpenAttention(original).eval()(*given, **options)
        torch.testing.assert_close(found, original(*given, **options))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, x):
        return self.encoder(x, src_key_padding_mask=(torch.arange(5) > 2).expand(len(x), 5))[:, 0]


@needs_int8
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@torch.no_grad()
def test_the_layers_inside_torchs_transformer_are_tried(ask, tmp_path):
    model, x = Encoder().eval(), torch.randn(16, 5, 16)
    new, table = ask(model, x)
    assert [row.layer.rpartition(".")[2] for row in table.rows if row.int8] == [
        *("q_proj", "k_proj", "v_proj", "out_proj", "linear1", "linear2")
    ]
    assert torch.equal(reopened(new, Encoder(), tmp_path)(x), new(x))
    other = Encoder()
    other.extra = nn.Linear(1, 1)
    with pytest.raises(EnergyError, match="extra"):
        reopened(new, other, tmp_path)
    assert type(other.encoder.layers[0].self_attn) is nn.MultiheadAttention
    assert other.encoder.use_nested_tensor
