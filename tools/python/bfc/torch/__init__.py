"""bfc as PyTorch's allocator."""

from bfc.torch._install import allocator, install, mem_pool
from bfc.torch._modules import ModuleLabels, label_modules

__all__ = ["ModuleLabels", "allocator", "install", "label_modules", "mem_pool"]
