"""What backbones are built from, and the augmentations that they see."""
