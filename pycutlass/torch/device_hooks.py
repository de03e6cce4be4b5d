"""accelerate's hooks, which a `device_map` puts on layers to move their inputs and weights."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

ATTRIBUTES = ("_hf_hook", "_old_forward", "forward")


def hook_of(module: Any) -> Any:
    """None unless that is all that has been done to its `forward`."""
    hook, inner = vars(module).get("_hf_hook"), vars(module).get("_old_forward")
    is_alone = getattr(inner, "__func__", None) is type(module).forward
    return hook if is_alone and type(hook).__name__ == "AlignDevicesHook" else None


def offloads_its_children(module: Any) -> bool:
    hook = vars(module).get("_hf_hook")
    return bool(getattr(hook, "offload", False) and getattr(hook, "place_submodules", False))


def loaded(module: Any) -> AbstractContextManager[Any]:
    """An offloaded module has its weights inside this."""
    if hook_of(module) is None:
        return nullcontext()
    from accelerate.utils import align_module_device

    manager: AbstractContextManager[Any] = align_module_device(module)
    return manager


def carry(hook: Any, quantized: Any) -> None:
    """Experts have their tensors in their children."""
    from accelerate.hooks import AlignDevicesHook, add_hook_to_module

    if hook.offload:
        for layer in list(quantized.children()) or [quantized]:
            offload(layer, hook.execution_device)
    if not hasattr(quantized, "_hf_hook"):
        own = AlignDevicesHook(hook.execution_device, io_same_device=hook.io_same_device)
        add_hook_to_module(quantized, own)


def offload(layer: Any, device: Any) -> None:
    """Its tensors wait in the host's memory, and each call brings them to the device."""
    from accelerate.hooks import AlignDevicesHook, add_hook_to_module

    add_hook_to_module(layer, AlignDevicesHook(device, offload=True, offload_buffers=True))


def place_of(name: str, device_map: Mapping[str, Any]) -> tuple[Any, bool]:
    """Where the layer runs, and whether it is offloaded, as accelerate reads the map."""
    main = next((it for it in device_map.values() if str(it) not in ("cpu", "disk")), "cpu")
    # A map that was found for us may name a layer's tensors.
    inner = (key for key in device_map if key.startswith(f"{name}."))
    outer = (key for key in device_map if not key or f"{name}.".startswith(f"{key}."))
    own = device_map.get(next(inner, None) or max(outer, key=len, default=""), main)
    is_offloaded = str(own) in ("cpu", "disk") and str(own) != str(main)
    return main if is_offloaded else own, is_offloaded


def device_of(layer: Any) -> Any:
    """Where it runs, even if it is offloaded."""
    hook = hook_of(layer)
    return hook.execution_device if hook and hook.offload else layer.weight.device
