"""`Model`, the interface that programs call, and how one is put together from providers and policies."""

from cameleer_llm.model.facade import Model
from cameleer_llm.model.streams import ModelStream, SyncModelStream

__all__ = ["Model", "ModelStream", "SyncModelStream"]
