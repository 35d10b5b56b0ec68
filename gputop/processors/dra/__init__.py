"""Dynamic resource allocation: ResourceSlices list the devices, and ResourceClaims say which are taken."""

from gputop.processors.dra.processor import Dra, doubt_unseen_devices, may_claim_gpus, note_uncounted_devices

__all__ = ["Dra", "doubt_unseen_devices", "may_claim_gpus", "note_uncounted_devices"]
