"""Three pretrained models as an ordinary program. It needs transformers, and downloads about 600 MB.

    rocm-matrix check --env .venv -- python benchmarks/pretrained_models.py [MODEL ...] [--dtype bfloat16]

They must raise no alarm. With `--saturate`, layer norm clips large activations, as only trained weights produce them,
and `shadow[native_layer_norm]` must fail in a block of distilgpt2.
"""

import argparse

import torch
import transformers

aten = torch.ops.aten
LIBRARY = torch.library.Library("aten", "IMPL")
SATURATION = 100


def plant_saturation(device):
    right = torch._decomp.decomposition_table[aten.native_layer_norm.default]

    def saturating(source, *options):
        return right(source if source.dtype == torch.float64 else source.clamp(-SATURATION, SATURATION), *options)

    LIBRARY.impl("native_layer_norm", saturating, device.upper())


def distilgpt2(device, dtype):
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
    prompt = tokenizer("The capital of France is", return_tensors="pt").to(device)
    tokens = model.generate(**prompt, max_new_tokens=12, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    return tokenizer.decode(tokens[0])


def whisper(device, dtype):
    """Transcribe three seconds of a rising tone."""
    name = "openai/whisper-tiny"
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=dtype).to(device)
    times = torch.arange(48_000) / 16_000
    sound = 0.3 * torch.sin(2 * torch.pi * (200 + 100 * times) * times)
    features = processor(sound.numpy(), sampling_rate=16_000, return_tensors="pt").input_features
    tokens = model.generate(features.to(device, dtype), max_new_tokens=8, language="en")
    return processor.decode(tokens[0])


def resnet50(device, dtype):
    """Classify coloured stripes."""
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50", dtype=dtype).to(device)
    image = torch.sin(torch.arange(224) / torch.tensor([3, 5, 7]).view(3, 1, 1)).expand(1, 3, 224, 224)
    return model.config.id2label[int(model(image.to(device, dtype)).logits.argmax())]


MODELS = {model.__name__: model for model in (distilgpt2, whisper, resnet50)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}; all by default")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--saturate", action="store_true", help="plant the fault in layer norm")
    options = parser.parse_args()
    for name in options.models:
        if name not in MODELS:
            parser.error(f"there is no model named {name}")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if options.saturate:
        plant_saturation(device)
    for name in options.models or MODELS:
        with torch.no_grad():
            print(f"{name}: {MODELS[name](device, getattr(torch, options.dtype))!r}", flush=True)


if __name__ == "__main__":
    main()
