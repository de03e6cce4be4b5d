"""`from_pretrained`."""

import copy
import os
from collections.abc import Iterable
from typing import Any

from safetensors import SafetensorError

from pycutlass.model.errors import ArgumentValueError, Error
from pycutlass.torch.schemes import checked_scheme
from pycutlass.torch.survey import checked_list

# A config's loader takes these too, and the model's needs them again.
_OF_THE_HUB = (
    *("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder"),
    *("token", "trust_remote_code", "code_revision"),
)
_OF_THE_MODEL = ("dtype", "torch_dtype", "distributed_config", "tp_plan", "tp_size")


def from_pretrained(
    name_or_folder: str | os.PathLike[str],
    *,
    scheme: str | None = None,
    skip: Iterable[str] = (),
    **options_for_transformers: Any,
) -> Any:
    """The transformers model that a checkpoint names, with our layers in it.

    A float checkpoint is quantised to `scheme`, by default "w8a8", as it loads. A quantised one
    keeps its codes and scales. docs/checkpoints.md lists the formats.
    """
    scheme, skip = None if scheme is None else checked_scheme(scheme), checked_list(skip)
    for name in ("quantization_config", "gguf_file", "state_dict"):
        if name in options_for_transformers:
            raise ArgumentValueError(f"from_pretrained takes no {name}; leave it out")
    try:
        import transformers
    except ImportError as error:
        raise Error(
            "from_pretrained needs transformers: pip install 'transformers>=5.17'"
        ) from error

    from pycutlass.torch.checkpoints.loading import Request
    from pycutlass.torch.checkpoints.reading import format_of

    config, options = _config_of(name_or_folder, options_for_transformers)
    source: Any = None
    for each in (config.get_text_config(decoder=True), config):
        source = vars(each).pop("quantization_config", None) or source
    source = source.to_dict() if hasattr(source, "to_dict") else source
    format_of(source)  # to refuse before any weight is downloaded
    request = Request(
        scheme=scheme, skip=skip, source_config=source, key_mapping=options.get("key_mapping")
    )
    try:
        return _class_of(transformers, config, options).from_pretrained(
            name_or_folder, config=config, quantization_config=request, **options
        )
    except SafetensorError as error:  # if the config names no type, transformers looks first
        raise ArgumentValueError(
            f"a file of {name_or_folder} is cut short or damaged ({error}); fetch it again"
        ) from None


def _config_of(name: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """With the options that are left for the model."""
    from transformers import AutoConfig, PreTrainedConfig

    if isinstance(given := options.pop("config", name), PreTrainedConfig):
        return copy.deepcopy(given), options
    own = {key: options.pop(key) for key in _OF_THE_MODEL if key in options}
    own |= {key: options[key] for key in _OF_THE_HUB if key in options}
    config, rest = AutoConfig.from_pretrained(given or name, return_unused_kwargs=True, **options)
    return config, rest | own


def _class_of(transformers: Any, config: Any, options: dict[str, Any]) -> Any:
    architecture = (config.architectures or ["AutoModel"])[0]
    if options.get("trust_remote_code"):
        for auto_class, target in getattr(config, "auto_map", {}).items():
            if str(target).endswith(f".{architecture}"):
                return getattr(transformers, auto_class)
    if not hasattr(transformers, architecture):
        raise ArgumentValueError(
            f"the config names {architecture}, which transformers {transformers.__version__} "
            "lacks; upgrade it, or pass trust_remote_code=True if the checkpoint has its own code"
        )
    return getattr(transformers, architecture)
