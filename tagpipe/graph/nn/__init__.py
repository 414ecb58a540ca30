"""Backbones and augmentations."""
