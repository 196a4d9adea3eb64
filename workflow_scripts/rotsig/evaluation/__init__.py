"""Evaluators, which compute named metrics from an encoder and data. They import torch lazily."""
