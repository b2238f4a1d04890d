"""Erase a leaked secret: plan > stage > audit > amend > rebuild > search every byte."""
