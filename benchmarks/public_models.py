"""Eight public models, small and with random weights, as an ordinary program. Nothing is downloaded.

It needs transformers, diffusers and torchvision. Run it alone, or have its operator calls compared:

    rocm-matrix check --env .venv -- python benchmarks/public_models.py [MODEL ...] [--dtype float16] [--compile]
"""

import argparse

import torch
from torch.nn import functional

VOCABULARY = 1000
DECODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def train_one_step(model, loss):
    """Take one clipped AdamW step."""
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    # The default epsilon is zero in float16.
    torch.optim.AdamW(model.parameters(), lr=1e-4, eps=1e-4).step()


def train_and_sample(model, device):
    """Train a language model for one step, and then sample from it with a cache."""
    tokens = torch.randint(3, VOCABULARY, (2, 48), device=device)
    train_one_step(model, model(input_ids=tokens, labels=tokens, use_cache=False).loss)
    prompt = tokens[:, :16]
    mask = torch.ones_like(prompt)
    mask[0, :3] = 0
    sampling = {"do_sample": True, "top_k": 50, "top_p": 0.9, "temperature": 0.8}
    with torch.no_grad():
        model.eval()(input_ids=tokens, use_cache=False)
    with torch.compiler.set_stance("force_eager"):  # Each length would be compiled anew.
        model.generate(prompt, attention_mask=mask, max_new_tokens=6, pad_token_id=0, **sampling)


def train_and_classify(model, device, dtype):
    """Train an image classifier for one step, and then run it in evaluation mode."""
    images = torch.randn(8, 3, 96, 96, device=device, dtype=dtype)
    labels = torch.randint(10, (8,), device=device)
    train_one_step(model, functional.cross_entropy(model(images), labels))
    with torch.no_grad():
        model.eval()(images).argmax(-1)


def llama(prepare, device, dtype):
    from transformers import LlamaConfig, LlamaForCausalLM

    train_and_sample(prepare(LlamaForCausalLM(LlamaConfig(**DECODER))), device)


def qwen3_moe(prepare, device, dtype):
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

    config = Qwen3MoeConfig(**DECODER, head_dim=64, moe_intermediate_size=128, num_experts=8, num_experts_per_tok=2)
    train_and_sample(prepare(Qwen3MoeForCausalLM(config)), device)


def whisper(prepare, device, dtype):
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    config = WhisperConfig(
        vocab_size=VOCABULARY,
        d_model=128,
        encoder_layers=2,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=256,
        decoder_ffn_dim=256,
        max_source_positions=150,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
    )
    model = prepare(WhisperForConditionalGeneration(config))
    features = torch.randn(2, config.num_mel_bins, 300, device=device, dtype=dtype)
    labels = torch.randint(3, VOCABULARY, (2, 12), device=device)
    train_one_step(model, model(input_features=features, labels=labels).loss)


def resnet18(prepare, device, dtype):
    import torchvision

    train_and_classify(prepare(torchvision.models.resnet18(num_classes=10)), device, dtype)


def mobilenet_v3(prepare, device, dtype):
    import torchvision

    train_and_classify(prepare(torchvision.models.mobilenet_v3_small(num_classes=10)), device, dtype)


@torch.no_grad()
def diffusion_unet(prepare, device, dtype):
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        sample_size=32,
        block_out_channels=(64, 128),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=96,
        attention_head_dim=2,
    )
    latents = torch.randn(2, 4, 32, 32, device=device, dtype=dtype)
    text = torch.randn(2, 77, 96, device=device, dtype=dtype)
    prepare(model).eval()(latents, 500, text)


@torch.no_grad()
def diffusion_vae(prepare, device, dtype):
    from diffusers import AutoencoderKL

    model = AutoencoderKL(
        block_out_channels=(32, 64),
        down_block_types=("DownEncoderBlock2D", "DownEncoderBlock2D"),
        up_block_types=("UpDecoderBlock2D", "UpDecoderBlock2D"),
    )
    images = torch.randn(1, 3, 64, 64, device=device, dtype=dtype)
    prepare(model).eval()(images, sample_posterior=True)


@torch.no_grad()
def wan_vae(prepare, device, dtype):
    from diffusers import AutoencoderKLWan

    model = AutoencoderKLWan(base_dim=16, z_dim=16, dim_mult=[1, 2, 2, 2], num_res_blocks=1)
    video = torch.randn(1, 3, 9, 32, 32, device=device, dtype=dtype)
    prepare(model).eval()(video)


#: Each takes a function that readies a model, a device and a dtype.
MODELS = {
    model.__name__: model
    for model in (llama, qwen3_moe, whisper, resnet18, mobilenet_v3, diffusion_unet, diffusion_vae, wan_vae)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}; all by default")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", default="bfloat16", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--compile", action="store_true", help="run the models through torch.compile")
    options = parser.parse_args()
    for name in options.models:
        if name not in MODELS:
            parser.error(f"there is no model named {name}")

    dtype = getattr(torch, options.dtype)

    def prepare(model):
        model.to(options.device, dtype)
        if options.compile:
            model.compile()
        return model

    for name in options.models or MODELS:
        torch.manual_seed(0)
        MODELS[name](prepare, options.device, dtype)
        print(f"{name} ran in {options.dtype} on {options.device}", flush=True)


if __name__ == "__main__":
    main()
