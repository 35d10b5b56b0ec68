"""Kubernetes itself: the slim objects, and the rules that hold for any cluster. No I/O, no vendors."""
