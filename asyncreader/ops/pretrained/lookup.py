"""Finds where a model keeps its preprocessing. Only a name makes it import a framework."""

from __future__ import annotations

import functools
import importlib
import json
import os
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from ...base.errors import ConfigError, explain
from ...data.context import Transform
from ..image.decode import Decode
from .from_timm import as_built, for_timm_config
from .from_torchvision import for_preset
from .from_transformers import for_processor

_WRAPPERS = (  # Each keeps its model in `module`.
    *(("torch", name) for name in ("DataParallel", "DistributedDataParallel", "AveragedModel")),
    *(("timm", name) for name in ("ModelEmaV2", "ModelEmaV3")),
)


def for_model(model: Any) -> list[Transform]:
    """The operators, from `Decode` on, that give a model's own tensors for evaluation.

    `model` is a timm model or its config; torchvision's weights or their `transforms()`; a model,
    processor or pipeline of transformers; or a folder, or a name on Hugging Face's hub. Whatever
    cannot be matched bit for bit raises `ConfigError`.
    """
    if isinstance(model, str | os.PathLike):
        return for_model(_load(model))
    if isinstance(model, Mapping):
        config, arguments = model.get("pretrained_cfg", model), model.get("model_args") or {}
        if not (isinstance(config, Mapping) and isinstance(arguments, Mapping)):
            raise ConfigError("In a timm config, pretrained_cfg and model_args must be dicts.")
        return for_timm_config(as_built(config, arguments))
    if isinstance(model, type):
        member = f"{model.__name__}.DEFAULT" if issubclass(model, Enum) else "an instance"
        raise ConfigError(f"{model.__name__} is a class. Give for_model {member}.")
    if _is(model, "torchvision", "WeightsEnum"):
        return for_preset(model.transforms())
    if isinstance(model, functools.partial) and _in_presets(model.func):
        return for_preset(model())
    if _in_presets(type(model)):
        return for_preset(model)
    if _is(model, "timm", "PretrainedCfg"):
        return for_timm_config(model.to_dict())
    if _is(model, "transformers", "TimmWrapperImageProcessor"):
        return _in_transformers(model.data_config)
    if _is(model, "transformers", "ImageProcessingMixin"):
        return for_processor(model)
    if _is(model, "transformers", "PreTrainedModel"):
        found = _processor_of(model)
        return _in_transformers(found) if isinstance(found, Mapping) else for_model(found)
    if any(_is(model, *wrapper) for wrapper in _WRAPPERS):
        return for_model(model.module)
    if isinstance(config := getattr(model, "pretrained_cfg", None), Mapping):
        return for_timm_config(as_built(config, _arguments_of(model)))
    # `torch.compile` keeps its model in the first. Pipelines and CLIP's processor have the last.
    for name in ("_orig_mod", "pretrained_cfg", "image_processor"):
        if (inner := getattr(model, name, None)) is not None:
            return for_model(inner)
    raise ConfigError(_why_unknown(model))


def _arguments_of(timm_model: Any) -> dict[str, Any]:
    """Those that bear on its input, where it shows them."""
    patches = getattr(timm_model, "patch_embed", None)
    return {
        "in_chans": getattr(timm_model, "in_chans", None),
        **{name: getattr(patches, name, None) for name in ("img_size", "strict_img_size")},
    }


def _in_transformers(timm_config: Mapping[str, Any]) -> list[Transform]:
    """A timm model that transformers wraps gets its images turned upright."""
    return [Decode(background=None), *for_model(timm_config)[1:]]


def _is(value: object, package: str, name: str = "") -> bool:
    """`isinstance` with no import: of the package's class of that name, or of any of them."""
    return any(
        kind.__module__.partition(".")[0] == package and name in ("", kind.__name__)
        for kind in type(value).__mro__
    )


def _in_presets(kind: object) -> bool:
    return getattr(kind, "__module__", "") == "torchvision.transforms._presets"


def _why_unknown(model: object) -> str:
    name = type(model).__name__
    if _is(model, "torchvision", "Compose"):
        return (
            "for_model reads a model's settings, not a Compose. Give it the model, or run the "
            "transform as it is: [ops.Decode(), ops.Apply(transform, pil=True)]."
        )
    if _is(model, "torchvision") and _is(model, "torch", "Module"):
        return (
            f"torchvision's {name} does not know which weights it holds. Give for_model the "
            "weights, such as torchvision.models.ResNet50_Weights.IMAGENET1K_V2."
        )
    return (
        f"for_model finds no image preprocessing in this {name}. Give it a timm model, "
        "torchvision's weights, an image processor of transformers, a folder or a name on the hub."
    )


def _processor_of(model: Any) -> Any:
    if not model.name_or_path:
        raise ConfigError(
            f"This {type(model).__name__} was not loaded by name, so its preprocessing is unknown. "
            "Give for_model its image processor."
        )
    return _load(model.name_or_path, getattr(model.config, "_commit_hash", None))


def _load(name: str | os.PathLike[str], revision: str | None = None) -> Any:
    """What a name stands for: a timm config, torchvision's weights or an image processor."""
    try:
        return _find(name, revision)
    except ConfigError:
        raise
    except Exception as error:
        reason = explain(error).partition("\n")[0]
        raise ConfigError(f"The preprocessing of {name} cannot be loaded: {reason}") from error


def _find(given: str | os.PathLike[str], revision: str | None) -> Any:
    name = os.path.expanduser(given)
    for prefix in ("hf_hub:", "hf-hub:", "local-dir:"):  # As timm spells them.
        name = name.removeprefix(prefix)
    if os.path.isdir(name):
        file = os.path.join(name, "config.json")
    elif os.path.exists(name):
        raise ConfigError(f"{name} is a file. Give for_model the model's folder, or its name.")
    elif not isinstance(given, str) or name.startswith((".", os.sep)) or name.count("/") > 1:
        raise ConfigError(f"The folder {name} does not exist.")
    elif "/" in name:
        name, _, stated = name.partition("@")
        revision = stated or revision
        hub = _module("huggingface_hub", name)
        file = hub.hf_hub_download(name, "config.json", revision=revision)
    else:
        return _from_registry(name)
    try:
        config = json.loads(Path(file).read_bytes()) if os.path.exists(file) else {}
    except ValueError as error:
        raise ConfigError(f"{file} is not valid JSON: {error}") from None
    has_own_processor = os.path.exists(os.path.join(name, "preprocessor_config.json"))
    if not has_own_processor and ("pretrained_cfg" in config or "architecture" in config):
        return config
    load = _module("transformers", name).AutoImageProcessor.from_pretrained
    return load(name, revision=revision, trust_remote_code=False)


def _from_registry(name: str) -> Any:
    if "Weights." in name:
        return _module("torchvision.models", name).get_weight(name)
    if "." in name and (config := _module("timm", name).get_pretrained_cfg(name)) is not None:
        return config
    raise ConfigError(
        f"{name!r} is not a folder, and does not say which weights are meant. Name them as in "
        "'microsoft/resnet-50', 'resnet50.a1_in1k' (timm) or 'ResNet50_Weights.IMAGENET1K_V2'."
    )


def _module(module: str, model: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ConfigError(
            f"for_model needs {package} to look up {model}: pip install {package} ({error})"
        ) from None
