"""A drop-in for torch's DataLoader."""
