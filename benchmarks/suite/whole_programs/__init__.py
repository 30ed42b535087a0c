"""Programs as users write them, with the optimizers, losses and sampling that the suite lacks.

Their weights change from step to step, and most steps draw random numbers.
"""

from collections.abc import Callable

from ..step import ModelStep
from . import images, numerics, text

WHOLE_PROGRAMS: dict[str, Callable[[], ModelStep]] = {
    "llama_lora_128k": text.llama_with_lora,
    "qwen_generate_sampling": text.qwen_sampling,
    "nanogpt_manual_attention": text.gpt_with_plain_attention,
    "dit_b2_adamw_ema": images.diffusion_transformer,
    "mobilenetv3_nchw_sgd": images.mobilenet,
    "gpu_augmentation": images.augmentation,
    "dlrm_embedding_bag": numerics.recommender,
    "pde_stencils": numerics.stencils,
}
