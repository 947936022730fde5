"""ATen's ops in Andon's. Importing a module here fills the registry."""

from andon.torch.lowerings import (
    attention,
    convolutions,
    elementwise,
    indexing,
    padding,
    pools,
    products,
    reductions,
    scatters,
    sorting,
    views,
)
from andon.torch.lowerings.registry import Op, dtype_of, find_lowering
