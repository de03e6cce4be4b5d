"""Convert ResNet-18 to int8, and compare its answers on photographs and its time with float16's.

    pip install '.[torch-examples]'
    python examples/resnet18.py [MODEL_NAME_OR_FOLDER]

The photographs come with scikit-image. The exit code is 1 if a top class is neither float32's
nor tied with it, 2 if the model cannot be read, and 3 if it cannot run here.
"""

import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from model_comparison import DEVICE, batch_of, float16_and_int8, print_times, run_example
from torch.nn.utils.fusion import fuse_conv_bn_eval

DEFAULT_MODEL = "timm/resnet18.a1_in1k"
DEFAULT_BATCH = 128
TIE = 0.1  # between two logits. ImageNet has no astronaut, so float32's best two are that close.


def photographs() -> dict[str, Any]:
    from skimage import data

    return {
        "astronaut": data.astronaut(),
        "cameraman": data.camera(),
        "cat": data.chelsea(),
        "coffee": data.coffee(),
        "motorcycle": data.stereo_motorcycle()[0],
        "rocket": data.rocket(),
    }


def load(name: str) -> tuple[Any, dict[str, Any]]:
    """The model, and the photographs as it wants them."""
    import timm
    from PIL import Image

    source = "local-dir" if Path(name).is_dir() else "hf-hub"
    model = timm.create_model(f"{source}:{name}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model, {
        subject: prepare(Image.fromarray(pixels).convert("RGB"))
        for subject, pixels in photographs().items()
    }


def fold_batch_norms(model: Any) -> None:
    """In a ResNet, a batch norm that is listed right after a convolution takes its result."""
    for parent in list(model.modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if type(conv) is torch.nn.Conv2d and type(norm) is torch.nn.BatchNorm2d:
                parent.register_module(first, fuse_conv_bn_eval(conv, norm))
                parent.register_module(second, torch.nn.Identity())


def centred(logits: Any) -> Any:
    """Softmax ignores an image's mean logit, which can be so large as to hide any error."""
    return logits - logits.mean(dim=1, keepdim=True)


def compare(loaded: tuple[Any, dict[str, Any]], batch: int) -> bool:
    model, images = loaded
    originals = torch.stack(list(images.values()))
    reference = model(originals).to(DEVICE)
    fold_batch_norms(model)  # for float16 too, so that the race is fair
    models = float16_and_int8(model.to(DEVICE, memory_format=torch.channels_last))
    x = batch_of(originals, batch).to(torch.float16, memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True

    logits = {"float32": reference}
    logits |= {name: each(x)[: len(images)].float() for name, each in models.items()}
    is_top = reference >= reference.amax(dim=1, keepdim=True) - TIE
    print(f"top class    {''.join(f'{name:14}' for name in logits).rstrip()}")
    for row, subject in enumerate(images):
        tops = (values[row].softmax(dim=0).max(dim=0) for values in logits.values())
        cells = [f"{top:3} ({chance:4.0%})" for chance, top in tops]
        if is_top[row].sum() > 1:
            cells.append(f"float32 ties {is_top[row].nonzero().flatten().tolist()}")
        print(f"  {subject:10} {'    '.join(cells)}")
    print("logits       beside float32's, each less its image's mean")
    for name in models:
        error = centred(logits[name] - reference)
        least, most = (error.norm(dim=1) / centred(reference).norm(dim=1)).aminmax()
        largest = error.abs().max()
        print(f"  {name:10} {least:.2%} to {most:.2%} relative error, at most {largest:.3f}")
    print_times(models, lambda each: each(x), f"{len(x)} images of {x.shape[2]} x {x.shape[3]}")
    return bool(is_top.gather(1, logits["int8"].argmax(dim=1, keepdim=True)).all())


if __name__ == "__main__":
    sys.exit(run_example(__doc__, DEFAULT_MODEL, DEFAULT_BATCH, load, compare))
