"""Unoptimized model definitions: encoders, U-Nets, ResNet26 and the pair probe."""
