"""Hands data to Hugging Face's libraries: packed batches to transformers models, and views to datasets and TRL.

Importing this module needs none of those libraries, nor torch.
"""

from bale.integrations.huggingface.export import to_datasets
from bale.integrations.huggingface.packing import causal_lm, supports_packing

__all__ = ["causal_lm", "supports_packing", "to_datasets"]
