"""For torch.distributed. DDP, FSDP2 and its checkpoints need nothing from here."""

from liboptim.torch.distributed._compression import CompressionState, compression_hook
from liboptim.torch.distributed._zero import ZeroRedundancyOptimizer

__all__ = ["CompressionState", "ZeroRedundancyOptimizer", "compression_hook"]
