from bale.columns.ragged import Ragged

__all__ = ["Ragged"]
