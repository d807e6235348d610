"""`profile_generation`, on tiny models that spend 1 J for each position that they read."""

import json
import sys
from types import SimpleNamespace

import pytest
import torch

import pytest_energy
from pytest_energy.cli import main

PAD, END = 0, 1
PROMPTS = torch.tensor([[PAD, PAD, 5, 6], [5, 6, 7, 8]])


def charged(model, spend):
    def charge(module, args):
        spend(args[0].numel() * model.joules_a_position)

    model.joules_a_position = 1
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings == 16:
            module.register_forward_pre_hook(charge)
    return model


@pytest.fixture
def model(spend):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    ids = {"pad_token_id": PAD, "eos_token_id": END, "bos_token_id": END}
    config = GPT2Config(vocab_size=16, n_positions=32, n_embd=8, n_layer=1, n_head=1, **ids)
    return charged(GPT2LMHeadModel(config), spend)


@pytest.fixture
def profile(powercap):
    def run(model, inputs=PROMPTS, **options):
        options = {"max_new_tokens": 4, "suppress_tokens": [PAD]} | options
        return pytest_energy.profile_generation(
            model, inputs, min_time=0, rounds=2, sources=powercap.source, **options
        )

    return run


def ends_first_row_early(ids, scores):
    scores = scores.clone()
    scores[:, END] = -1e9
    scores[0, END] = 1e9 if ids.shape[1] == 5 else -1e9
    return scores


def test_the_prompt_and_the_tokens_add_up_and_padding_is_no_token(model, profile):
    state = torch.get_rng_state()
    inputs = {"input_ids": PROMPTS, "attention_mask": PROMPTS != PAD}
    found = profile(model, inputs, logits_processor=[ends_first_row_early], do_sample=True)
    assert (found.prompt.tokens, found.generated.tokens) == (6, 2 + 4)
    assert (found.prompt.joules, found.generated.joules, found.joules) == pytest.approx((8, 6, 14))
    assert found.generated.joules_per_token == pytest.approx(1)
    assert found.prompt.peak_memory is not None and found.generated.peak_memory is not None
    assert (
        found.output.shape == (2, 8) and "1.00 J" in str(found) and "prompt" in found._repr_html_()
    )
    assert model.training and torch.equal(state, torch.get_rng_state())


def test_a_row_that_the_user_stops_is_padded_too(model, profile):
    def stop(ids, scores, **more):
        return torch.tensor([True, False])

    found = profile(model, stopping_criteria=[stop], min_new_tokens=4)
    assert (found.prompt.tokens, found.generated.tokens) == (6, 1 + 4)


def test_beams_cost_more_for_the_same_tokens(model, profile):
    found = profile(model, num_beams=3, min_new_tokens=4, return_dict_in_generate=True)
    assert (found.prompt.tokens, found.generated.tokens) == (6, 8)
    assert found.generated.joules == pytest.approx(3 * 2 * 3)


def test_an_encoder_belongs_to_the_prompt(spend, profile):
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    model = T5ForConditionalGeneration(T5Config(vocab_size=16, decoder_start_token_id=PAD, **sizes))
    found = profile(charged(model, spend), min_new_tokens=4)
    assert (found.prompt.tokens, found.generated.tokens) == (6, 8)
    assert (found.prompt.joules, found.generated.joules) == pytest.approx((8 + 2, 6))


def test_what_cannot_be_split_or_repeated_is_refused(model, profile):
    for name, value in (("assistant_model", model), ("streamer", object())):
        with pytest.raises(ValueError, match=f"cannot take {name}"):
            profile(model, **{name: value})
    with pytest.raises(ValueError, match="need a batch of input_ids"):
        profile(model, "Once upon a time")


def test_the_figures_are_budgeted_and_gated(model, powercap, pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setitem(sys.modules, "served", SimpleNamespace(model=model, prompts=PROMPTS))
    pytester.makepyfile("""
        import pytest, served
        from pytest_energy import profile_generation

        @pytest.mark.energy(max_joules=20, rounds=3, min_time=0, memory=False, first_call=False)
        def test_reply(energy):
            tokens = profile_generation(
                served.model, served.prompts, max_new_tokens=4, min_new_tokens=4, energy=energy
            )
            assert tokens.output.shape == (2, 8)
            assert tokens.generated.joules_per_token < 2
    """)

    def run(*options):
        sources = f"energy_sources={powercap.source}"
        return pytester.runpytest_inprocess("-p", "energy", "-o", sources, *options)

    run().assert_outcomes(skipped=1)
    run("--energy-report=old.json").assert_outcomes(passed=1)
    model.joules_a_position = 2
    run("--energy-report=new.json").assert_outcomes(failed=1)
    results = json.loads((pytester.path / "new.json").read_bytes())["results"]
    verdicts = {result["name"]: result["checks"]["max_joules"]["verdict"] for result in results}
    assert verdicts == {"prompt": "pass", "generate": "regressed"}
    assert main(["compare", "old.json", "new.json"]) == 1
